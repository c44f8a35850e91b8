import os

# Before anything else is imported: the official SDKs call the hosted service unless they are given a base URL.
os.environ.update(ORT_DISABLE_TELEMETRY="1", TYPESAFE_BASE_URL="http://127.0.0.1:1", TYPESAFE_API_KEY="local")

import httpx
import pytest
from hypothesis import settings

from offhand import Engine
from offhand.layout import Layout
from offhand.store import ensure_built, find_model
from offhand_bench.local_server import LocalServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def built():
    return ensure_built(find_model("base"))


@pytest.fixture(scope="session")
def layout(built):
    return Layout(built / "tokenizer.json")


@pytest.fixture(scope="session")
def engine(built):
    with Engine() as engine:
        yield engine


@pytest.fixture(scope="session")
def server(built):
    # A generous target, so that a slow machine refuses none of the tests' requests.
    with LocalServer("--latency-target-ms", "20000", "--body-timeout-seconds", "2") as server:
        yield server


@pytest.fixture(scope="session")
def http(server):
    with httpx.Client(base_url=server.url, timeout=120) as client:
        yield client
