"""Set FUZZ_BODIES for a long run."""

import json
import os
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest

from helpers import TINY

SEED_REQUEST = TINY | {
    "questions": {
        "n": {"type": "noul", "instructions": "?", "criteria": {"true": "a", "false": None}},
        "c": {"type": "choice", "criteria": {"a": None, "b": ["x"]}},
        "s": {"type": "score", "instructions": {"q": 1}, "criteria": ["a", {"b": 2}]},
    }
}
ODD_VALUES = [
    None,
    True,
    -1,
    1e308,
    10**40,
    "",
    " ",
    "\x00",
    "\ud800",
    "[SEP]",
    "noul",
    "score",
    "offhand-auto",
    [],
    {},
    [[]],
    [None],
    {"": {}},
]
ODD_KEYS = ["", "type", "criteria", "preset", "route", "requests", "true", "\U0001f600", " - at `$.x"]


def mutate(value, random):
    if not value or not isinstance(value, dict | list) or random.random() < 0.15:
        return random.choice(ODD_VALUES)
    copy = value.copy()
    key = random.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    if random.random() < 0.8:
        copy[key] = mutate(copy[key], random)
    elif isinstance(copy, dict):
        copy[random.choice(ODD_KEYS)] = copy.pop(key)
    else:
        del copy[key]
    return copy


def test_mutated_bodies_get_an_answer_or_an_envelope(http):
    random, statuses = Random(0), set()
    for _ in range(int(os.environ.get("FUZZ_BODIES", 400))):
        path = random.choice(["/v1/systemone", "/predict", "/predict/batch"])
        document = {"requests": [SEED_REQUEST]} if "batch" in path else SEED_REQUEST
        for _ in range(random.randint(1, 4)):
            document = mutate(document, random)
        body = bytearray(json.dumps(document).encode())
        if random.random() < 0.3:
            body[random.randrange(len(body))] = random.randrange(256)
        reply = http.post(path, content=bytes(body))
        statuses.add(reply.status_code)
        assert reply.status_code == 200 or (reply.status_code < 500 and reply.json().keys() == {"detail", "error"}), (
            body
        )
    assert {200, 404, 422} <= statuses


@pytest.mark.slow
def test_schemathesis_finds_no_fault(server, tmp_path):
    pytest.importorskip("schemathesis")
    checks = "not_a_server_error,content_type_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", "--checks", checks]
    options = [
        "--seed",
        "1",
        "--max-examples",
        "10",
        "--phases",
        "fuzzing",
        "--request-timeout",
        "60",
        "--suppress-health-check",
        "all",
    ]
    done = subprocess.run(command + options, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
