"""The Dockerfile without Docker: its commands run with /opt in a scratch folder. That also tests a wheel install."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import BASE_ID, ROOT, TINY, need, need_network_namespace

# Inside: no network but loopback, and nothing of the image or the temporary folder can be written.
RUN_AND_ASK = """
ip link set lo up
for folder in "$IMAGE" /tmp; do mount --bind "$folder" "$folder"; mount -o remount,bind,ro "$folder"; done
$ENTRYPOINT & server=$!
trap 'kill $server' EXIT
tries=0
until python -c "$HEALTH" 2>/dev/null; do kill -0 $server; [ $((tries += 1)) -lt 200 ]; sleep 0.3; done
curl -sS --fail -H 'authorization: Bearer key' -d "$BODY" http://127.0.0.1:8000/v1/systemone
"""


@pytest.mark.slow
def test_the_image_s_steps_give_a_server_that_needs_no_network_exporter_or_writable_path(tmp_path):
    need("curl")
    need_network_namespace()
    text = (ROOT / "Dockerfile").read_text().replace("/opt/", f"{tmp_path}/")
    steps = [line.split(" ", 1) for line in text.splitlines() if line and not line.startswith("#")]
    ignored = shutil.ignore_patterns(*(ROOT / ".dockerignore").read_text().replace("**/", "").split())
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for instruction, rest in steps:
        if instruction in ("ARG", "ENV"):
            environment |= dict(pair.replace("$PATH", environment["PATH"]).split("=") for pair in rest.split())
        elif instruction == "COPY" and not rest.startswith("--from"):
            source, destination = rest.replace("${MODEL}", environment["MODEL"]).split()
            shutil.copytree(ROOT / source, destination, ignore=ignored)
        elif instruction == "RUN":
            subprocess.run(rest, shell=True, env=environment, cwd=tmp_path, check=True)
    shutil.rmtree(tmp_path / "source")

    last, image = dict(steps), tmp_path / "offhand"
    installed = {path.name for path in image.glob("venv/lib/*/site-packages/*")}
    assert not installed & {"torch", "onnx", "huggingface_hub", "service", "export", "bench", "models"}
    assert not last["USER"].startswith(("0", "root"))
    assert all(path.stat().st_mode & 0o004 for path in image.rglob("*"))
    environment |= {
        "IMAGE": str(image),
        "ENTRYPOINT": " ".join(json.loads(last["ENTRYPOINT"])),
        "HEALTH": json.loads(last["HEALTHCHECK"].partition("CMD ")[2])[-1],
        "BODY": json.dumps(TINY),
        "OFFHAND_API_KEYS": "key",
    }
    isolated = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-ec", RUN_AND_ASK]
    assert json.loads(subprocess.check_output(isolated, env=environment, cwd=tmp_path))["model"] == BASE_ID
    shutil.rmtree(image)
