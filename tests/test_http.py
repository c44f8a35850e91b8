import gzip
import json
import re
import socket

import httpx
import pytest

from helpers import BASE_ID, TINY, metric, wait_until
from offhand.server.body import zstd
from offhand_bench.local_server import LocalServer

SCORE = {"type": "score", "criteria": ["low", {"label": "high", "id": 10**30}]}


def asking(question):
    return TINY | {"questions": {"q": question}}


def nested(depth):
    return [nested(depth - 1)] if depth else "x"


def assert_error(reply, status, code, words=""):
    assert (reply.status_code, reply.json()["error"]["code"]) == (status, code)
    assert words in reply.json()["error"]["message"]
    assert isinstance(reply.json()["detail"], list if status == 422 else dict)
    assert reply.headers["content-type"] == "application/json"
    assert re.fullmatch("req_[0-9a-f]{32}", reply.headers["x-typesafe-request-id"])


@pytest.mark.parametrize("path", ["/v1/systemone", "/systemone", "/predict"])
def test_a_reply_has_exactly_the_contract_s_shape(http, path):
    reply = http.post(
        path, json=asking(SCORE) | {"temperature": 0, "stream": False}, headers={"x-request-id": "mine-1"}
    )
    body = reply.json()
    assert list(body) == ["model", "answers", "usage"]
    assert body["model"] == BASE_ID
    assert list(body["answers"]["q"]) == ["type", "score", "confidence", "legend", "probabilities"]
    assert body["answers"]["q"]["legend"] == {"0": "low", "1": SCORE["criteria"][1]}
    assert body["usage"]["output_tokens"] == 0 < body["usage"]["input_tokens"]
    assert reply.headers["x-request-id"] == "mine-1"
    assert re.findall(r"(\w+);dur", reply.headers["server-timing"]) == ["tokenise", "queue", "inference", "total"]


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstd.compress)])
def test_compressed_bodies(http, encoding, compress):
    def post(content):
        return http.post("/v1/systemone", content=content, headers={"content-encoding": encoding})

    body = compress(json.dumps(TINY).encode())
    assert post(body).json() == http.post("/v1/systemone", json=TINY).json()
    assert post(body + compress(b" ")).status_code == 200
    assert_error(post(compress(b"") * 1000 + body), 422, "unprocessable_entity", "frames")
    assert_error(post(body[:-9]), 422, "unprocessable_entity", encoding)
    assert_error(post(compress(bytes(2**22)) * 400), 413, "payload_too_large")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ([], "Expected `object`"),
        ({"state": "", "questions": TINY["questions"]}, "model: this field is required"),
        (TINY | {"state": None}, "state: Expected"),
        (TINY | {"state": nested(65)}, "state: nested more than 64"),
        (TINY | {"questions": {}}, "questions: needs 1 to"),
        (TINY | {"questions": {"": SCORE}}, "must not be empty"),
        (TINY | {"assets": {"a": "..."}}, "images are unsupported"),
        (TINY | {"stream": True}, "stream: "),
        (asking({"type": "box"}), "images are unsupported"),
        (asking({"type": ["noul"]}), "questions.q.type"),
        (asking({"type": "noul", "instructions": ""}), "needs instructions"),
        (asking({"type": "noul", "criteria": {"true": 1}}), "questions.q.noul.criteria"),
        (asking({"type": "choice", "criteria": dict.fromkeys(map(str, range(256)))}), "255 options, got 256"),
        (asking({"type": "score", "criteria": ["a", None]}), "questions.q.score.criteria.1"),
    ],
)
def test_an_invalid_request_names_its_field(http, body, words):
    assert_error(http.post("/v1/systemone", json=body), 422, "unprocessable_entity", words)


def test_other_errors_use_the_envelope_too(http):
    def post(path="/v1/systemone", **options):
        return http.post(path, **options)

    assert post(json=TINY | {"state": nested(64)}).status_code == 200
    assert_error(post(content=b'{"state": "\xff"}'), 422, "unprocessable_entity", "JSON")
    assert_error(post(content=b"[" * 100_000), 422, "unprocessable_entity", "nested")
    assert_error(post(files={"a": b""}), 422, "unprocessable_entity", "images")
    assert_error(post(json=TINY, headers={"content-encoding": "br"}), 415, "unsupported_media_type")
    assert_error(post(json=TINY | {"model": "jev-1.13.0"}), 404, "model_not_found", "--alias jev-1.13.0=")
    assert_error(post(json=TINY | {"model": "offhand-large"}), 404, "model_not_found", "--model offhand-large")
    assert_error(post(json=TINY | {"state": "a " * 33_000}), 413, "context_too_large", "max_tokens_exceeded")
    assert_error(post(json=TINY | {"state": "a" * 700_000}), 413, "context_too_large", "characters")
    assert_error(post(json=TINY | {"state": [[]] * 200_000}), 413, "context_too_large", "JSON values")
    assert_error(post(content=iter([bytes(2**20)] * 5)), 413, "payload_too_large")
    assert_error(post(json=TINY, headers={"x-offhand-deadline-ms": "soon"}), 400, "bad_request", "milliseconds")
    assert_error(post(json=TINY, headers={"x-offhand-deadline-ms": "0.01"}), 529, "overloaded", "deadline")
    assert_error(post("/v1/chat/completions"), 400, "bad_request", "/v1/systemone")
    assert_error(post("/v1/v1/systemone"), 404, "not_found", "base URL")
    assert_error(http.get("/v1/systemone"), 405, "method_not_allowed", "POST")


def test_a_stalled_body_gets_408_and_a_stalled_head_is_dropped(http):
    address = (http.base_url.host, http.base_url.port)
    with socket.create_connection(address, 30) as body, socket.create_connection(address, 30) as head:
        body.sendall(b"POST /v1/systemone HTTP/1.1\r\nhost: localhost\r\ncontent-length: 9\r\n\r\n{")
        head.sendall(b"POST /v1/systemone HTTP/1.1\r\nho")
        assert b"request_timeout" in body.makefile("rb").read()
        assert head.recv(1) == b""


def test_both_model_lists_and_the_probes(http):
    listing = http.get("/v1/models").json()
    assert listing == http.get("/v1/systemone/models").json()
    assert {BASE_ID, "offhand-base", "jev-latest", "offhand-auto"} <= {model["name"] for model in listing["models"]}
    assert [model["id"] for model in listing["data"]] == [model["name"] for model in listing["models"]]
    assert http.get("/health").json()["models"] == [BASE_ID]
    assert http.get("/ready").status_code == 200


def test_a_batch_is_one_pass_in_order_and_names_a_bad_item(http):
    requests = [TINY, {"state": "Hi", "preset": "email"}, TINY | {"state": "Sun."}]
    singly = [http.post("/predict", json=request).json() for request in requests]
    passes = metric(http, "offhand_batch_requests_count")
    assert http.post("/predict/batch", json={"requests": requests}).json() == {"results": singly}
    assert metric(http, "offhand_batch_requests_count") == passes + 1
    for bad, status, words in [
        ({"state": "", "preset": "x"}, 422, "requests.1.preset"),
        (TINY | {"model": "x"}, 404, "requests.1"),
    ]:
        reply = http.post("/predict/batch", json={"requests": [TINY, bad]})
        assert reply.status_code == status
        assert words in reply.json()["error"]["message"]


def test_logs_and_metrics_hold_no_user_text(http, server):
    secret = "zebra-crossing"
    http.post(f"/{secret}?{secret}", headers={"authorization": f"Bearer {secret}", "x-request-id": f"{secret} !"})
    http.post("/v1/systemone", json=TINY | {"model": secret})
    last = http.post("/v1/systemone", json=TINY | {"state": secret, "questions": {secret: SCORE}})
    wait_until(lambda: last.headers["x-typesafe-request-id"] in "".join(server.log))
    assert json.loads(server.log[-1])["status"] == 200
    assert secret not in "".join(server.log) + http.get("/metrics").text
    assert metric(http, 'offhand_refusals_total{reason="model_not_found"}') > 0


def test_the_typesafe_dialect(built):
    with LocalServer("--dialect", "typesafe") as server:
        for change, code in [({"model": "x"}, "model_not_found"), ({"state": "a " * 33_000}, "context_too_large")]:
            assert_error(httpx.post(f"{server.url}/v1/systemone", json=TINY | change), 400, code)


def test_the_piramyd_dialect(built):
    with LocalServer(environment={"OFFHAND_DIALECT": "piramyd"}) as server:
        body = asking({"type": "score", "instructions": "Weather?", "criteria": ["dry", "rainy"]})
        answer = httpx.post(f"{server.url}/v1/systemone", json=body).json()["answers"]["q"]
    assert answer["legend"] == "rainy"
    assert list(answer["probabilities"]) == ["dry", "rainy"]
