import json
import os
import pty
import subprocess
import sys
from dataclasses import fields

from helpers import BASE_ID, ROOT, run_offhand
from offhand import read_questions
from offhand.question_files import preset_questions
from offhand.settings import Settings, variable


def test_ask_reads_standard_input_and_writes_json_to_a_pipe(built):
    reply = json.loads(run_offhand("ask", "--preset", "triage", input="Refund my invoice.").stdout)
    assert reply["answers"]["team"]["choice"] == "billing"


def test_ask_draws_bars_on_a_terminal_and_sends_it_no_escape(server, tmp_path):
    (tmp_path / "q.json").write_text(json.dumps({"q": {"type": "choice", "criteria": {"a\x1b[2Jb": None}}}))
    ours, theirs = pty.openpty()
    subprocess.run(
        [sys.executable, "-m", "offhand", "ask", "Hi", "--questions", tmp_path / "q.json", "--url", server.url],
        stdout=theirs,
        check=True,
    )
    shown = os.read(ours, 4096).decode()
    assert "█" * 24 in shown
    assert "\x1b" not in shown


def test_listings(built, tmp_path):
    assert BASE_ID in run_offhand("models").stdout
    assert [line.split()[0] for line in run_offhand("presets").stdout.splitlines()[1:]] == [
        "email",
        "guard",
        "moderation",
        "router",
        "triage",
    ]
    (tmp_path / "mine.yaml").write_text(run_offhand("presets", "guard").stdout)
    assert read_questions(tmp_path / "mine.yaml") == preset_questions("guard")


def test_help_loads_no_heavy_library():
    imported = run_offhand("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert not [name for name in ("numpy", "onnxruntime", "httpx", "msgspec") if name in imported]


def test_serving_imports_neither_torch_nor_the_exporter():
    loaded = subprocess.check_output(
        [sys.executable, "-c", "import sys, offhand.server.run; print(*sys.modules)"], text=True
    )
    assert not {"torch", "offhand_export", "onnx", "huggingface_hub"} & set(loaded.split())


def test_every_setting_is_in_the_help_and_the_manual():
    shown, manual = run_offhand("serve", "--help").stdout, (ROOT / "docs/operations.md").read_text()
    for setting in fields(Settings):
        assert variable(setting.name) in shown
        assert (
            variable(setting.name) if setting.metadata["secret"] else f"--{setting.name.replace('_', '-')}"
        ) in manual


def test_a_bad_variable_is_named():
    assert "OFFHAND_THREADS" in run_offhand("serve", status=2, env=os.environ | {"OFFHAND_THREADS": "0"}).stderr
