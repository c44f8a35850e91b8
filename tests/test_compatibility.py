import os
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import BASE_ID, ROOT, need


def test_jevcompat_passes_every_must_and_should(server):
    done = subprocess.run(
        [Path(sys.executable).with_name("jevcompat"), "test", server.url],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    assert "MUST 32/32" in done.stdout and "SHOULD 13/13" in done.stdout, done.stdout


def test_the_python_sdk_with_a_zstd_body(server):
    import httpx2
    from typesafe_sdk import Choice, Noul, Score, TypeSafeClient

    sent = []
    transport = httpx2.Client(event_hooks={"request": [sent.append]}, timeout=60)
    with TypeSafeClient(base_url=server.url, http_client=transport) as client:
        assert "jev-latest" in [model.name for model in client.models.list().models]
        reply = client.system_one(
            state="Please refund my invoice." + " " * 1100,
            questions={
                "refund": Noul(instructions="Is a refund requested?"),
                "team": Choice(criteria={"billing": None, "support": {"owns": ["bugs"]}}),
                "anger": Score(instructions="How angry?", criteria=["calm", {"label": "furious"}]),
            },
        )
    assert sent[-1].headers["content-encoding"] == "zstd"
    assert (reply.model, reply.answers["team"].choice) == (BASE_ID, "billing")
    assert reply.request_id.startswith("req_")


@pytest.mark.slow
def test_the_javascript_sdk_as_the_docs_show_it(server, tmp_path):
    need("node", "npm")
    subprocess.run(
        ["npm", "install", "--prefix", tmp_path, "--no-audit", "--no-fund", "@typesafe-ai/sdk@0.6.0"], check=True
    )
    example = (ROOT / "docs/recipes.md").read_text().split("```js\n")[1].split("```")[0]
    (tmp_path / "example.mjs").write_text(example.replace("http://127.0.0.1:8000", server.url))
    environment = os.environ | {"TYPESAFE_BASE_URL": server.url}
    assert subprocess.check_output(["node", tmp_path / "example.mjs"], text=True, env=environment).strip() == "billing"
