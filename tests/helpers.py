import json
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from random import Random

import msgspec
import pytest

from offhand.manifest import read_manifest, write_manifest
from offhand.store import find_model
from offhand_bench.workloads import prose

ROOT = Path(__file__).parent.parent
BASE_ID = read_manifest(find_model("base")).id
TINY = {"model": "jev-latest", "state": "Rain.", "questions": {"q": {"type": "noul", "instructions": "Wet?"}}}
# Runs a command where loopback is the only network.
OFFLINE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


def text_of(tokens, seed=0):
    return " ".join(prose(tokens, Random(seed)))


def run_offhand(*arguments, status=0, wrapper=(), **options):
    command = [*wrapper, sys.executable, "-m", "offhand", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def copy_of_base(folder, **changes):
    """The same weights under another id, which needs no build of its own."""
    shutil.copytree(find_model("base"), folder)
    write_manifest(folder, msgspec.structs.replace(read_manifest(folder), id=folder.name, **changes))
    return folder


def wait_until(condition, timeout_s=120):
    give_up = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.01)


def metric(http, name):
    lines = [line for line in http.get("/metrics").text.splitlines() if line.startswith(f"{name} ")]
    return float(lines[0].split()[-1]) if lines else 0


def need(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {missing[0]}")


def need_network_namespace():
    need("unshare", "ip")
    if subprocess.run([*OFFLINE, "true"], capture_output=True).returncode:
        pytest.skip("needs a network namespace")


@contextmanager
def scripted_server(*replies):
    """Gives each `(status, body, headers)` in turn, then the last one again. Yields its URL and what it received."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append((self.path, self.headers, self.rfile.read(int(self.headers["content-length"]))))
            status, body, headers = replies[min(len(received), len(replies)) - 1]
            content = json.dumps(body).encode()
            self.send_response(status)
            for name, value in {"content-length": len(content), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", received
        finally:
            server.shutdown()
