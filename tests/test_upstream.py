import json

import httpx

from helpers import BASE_ID, TINY, scripted_server
from offhand_bench.local_server import LocalServer

QUESTIONS = {
    "sure": {"type": "choice", "criteria": {"only": None}},
    "unsure": {"type": "choice", "criteria": {"a_b": None, "a b": None}},  # the same text, so a tie
}


def post(server, model, key="caller-key"):
    body = TINY | {"model": model, "questions": QUESTIONS}
    return httpx.post(f"{server.url}/v1/systemone", json=body, headers={"authorization": f"Bearer {key}"}, timeout=60)


def chat(content):
    return 200, {"choices": [{"message": {"content": json.dumps(content)}}], "usage": {"prompt_tokens": 7}}, {}


def test_hand_off_is_off_by_default(server):
    assert [post(server, name).status_code for name in ("offhand-upstream", "offhand-cascade")] == [404, 404]


def test_another_offhand_as_the_upstream(server):
    with LocalServer("--upstream-url", server.url) as front:
        direct, handed, cascaded = (
            post(server, BASE_ID),
            post(front, "offhand-upstream"),
            post(front, "offhand-cascade"),
        )
    assert direct.json()["answers"] == handed.json()["answers"] == cascaded.json()["answers"]
    assert (handed.json()["model"], handed.headers["x-offhand-answered-by"]) == (
        "offhand-upstream",
        "offhand-upstream=0,1",
    )
    assert (cascaded.json()["model"], cascaded.headers["x-offhand-answered-by"]) == (
        "offhand-cascade",
        f"{BASE_ID}=0; offhand-upstream=1",
    )


def test_a_chat_upstream(built, tmp_path):
    (tmp_path / "keys").write_text(f"caller-key\nlocal-key models={BASE_ID}\n")
    replies = [
        chat({"unsure": {"a b": 0.9, "a_b": 0.1}}),
        (429, {}, {"retry-after": "7"}),
        (529, {}, {}),
        (401, "our-key?", {}),
        chat({"unsure": {"c": 1}}),
    ]
    with scripted_server(*replies) as (url, received):
        flags = ["--upstream-url", f"{url}/v1", "--upstream-kind", "chat", "--api-key-file", str(tmp_path / "keys")]
        with LocalServer(*flags, environment={"OFFHAND_UPSTREAM_API_KEY": "our-key"}) as front:
            assert post(front, BASE_ID).status_code == 200
            assert post(front, "offhand-cascade", "local-key").status_code == 403
            assert not received
            answered, *failed = (post(front, "offhand-cascade") for _ in replies)
    assert answered.json()["answers"]["unsure"]["probabilities"] == {"a_b": 0.1, "a b": 0.9}
    assert [reply.status_code for reply in failed] == [429, 529, 502, 502]
    assert failed[0].headers["retry-after"] == "7"
    assert "our-key" not in failed[2].text
    path, headers, body = received[0]
    assert (path, headers["authorization"]) == ("/v1/chat/completions", "Bearer our-key")
    assert list(json.loads(json.loads(body)["messages"][1]["content"])["questions"]) == ["unsure"]
