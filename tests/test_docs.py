"""Runs the examples in the README and the manual, page by page, against a live server."""

import os
import re
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml

from helpers import ROOT
from offhand.cli import _parser

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("models/**/README.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.M | re.S)
# These run for long, or for ever. Other tests run them; here their flags are checked.
ONLY_PARSED = re.compile(r"offhand (serve|export|train|tune|calibrate|bench)|--ray|^(pip|docker|pytest|\.ci)", re.M)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples_work(page, server, tmp_path):
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "TYPESAFE_BASE_URL": server.url,
    }
    for language, title, code in BLOCK.findall(page.read_text().replace("http://127.0.0.1:8000", server.url)):
        if title:
            (tmp_path / title).write_text(code)
        elif language == "sh" and ONLY_PARSED.search(code):
            for command in re.findall(r"(?:^|&& )offhand (.*)", code.replace("\\\n", ""), re.M):
                assert _parser().parse_args(shlex.split(command, comments=True)).handler
        elif language in ("sh", "python") and all(map(find_spec, re.findall(r"^from (\w+)", code, re.M))):
            command = ["sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
            done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, f"{code}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            assert anchor in [
                title.lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", target.read_text(), re.M)
            ]


def test_the_kubernetes_manifests_fit_their_schema():
    validator = pytest.importorskip("kubernetes_validate")
    blocks = [
        code for language, _, code in BLOCK.findall((ROOT / "docs/deployment.md").read_text()) if language == "yaml"
    ]
    manifests = [manifest for code in blocks for manifest in yaml.safe_load_all(code)]
    assert [manifest["kind"] for manifest in manifests] == ["Pod", "Deployment", "Service", "HorizontalPodAutoscaler"]
    for manifest in manifests:
        validator.validate(manifest, "1.33", strict=True)
