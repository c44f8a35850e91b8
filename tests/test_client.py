import asyncio

import pytest

from helpers import TINY, scripted_server
from offhand import AsyncClient, Client, client
from offhand.errors import ConnectionFailed, ContextTooLarge, ModelNotFound, Overloaded, RateLimited, Unauthorized

ASK = TINY["questions"]
ANSWER = (200, {"model": "m", "answers": {"q": {"type": "noul", "noul": 0.9}}, "usage": {"input_tokens": 1}}, {})


@pytest.fixture
def waits(monkeypatch):
    waits = []
    monkeypatch.setattr(client.time, "sleep", waits.append)
    return waits


def test_both_clients_give_what_the_engine_gives(server, engine):
    async def ask():
        async with AsyncClient(f"{server.url}/v1/") as remote:
            return [await remote.predict("Rain.", ASK), *await remote.predict_batch(["Sun."], ASK)]

    expected = engine.predict_batch(["Rain.", "Sun."], ASK)
    with Client(server.url) as remote:
        assert remote.predict_batch(["Rain.", "Sun."], ASK) == asyncio.run(ask()) == expected
        with pytest.raises(ModelNotFound, match="Unknown model: x"):
            remote.predict("", ASK, model="x")
        with pytest.raises(ContextTooLarge):
            remote.predict("a " * 40_000, ASK)


def test_retries_honour_retry_after(waits):
    refusals = [(429, {}, {"retry-after": "3"}), (503, {}, {"retry-after-ms": "1500", "retry-after": "2"})]
    with scripted_server(*refusals, ANSWER) as (url, _):
        assert Client(url).predict("", ASK).answers["q"].noul == 0.9
    assert 3 < waits[0] <= 3.25
    assert 1.5 < waits[1] <= 2


def test_backoff_grows_to_a_cap_and_then_gives_up(waits):
    with scripted_server((529, {}, {})) as (url, received), pytest.raises(Overloaded):
        Client(url, retries=8).predict("", ASK)
    assert len(received) == 9
    assert waits[0] <= 0.25 < 4 <= waits[-1] <= 8


@pytest.mark.parametrize(
    ("reply", "error"), [((401, "no", {}), Unauthorized), ((429, {}, {"retry-after": "900"}), RateLimited)]
)
def test_what_is_not_retried(reply, error):
    with scripted_server(reply) as (url, received), pytest.raises(error):
        Client(url).predict("", ASK)
    assert len(received) == 1


def test_a_server_that_has_gone():
    with scripted_server(ANSWER) as (url, _):
        pass
    with pytest.raises(ConnectionFailed, match=r"no reply from 127\.0\.0\.1"):
        Client(url).predict("", ASK)
