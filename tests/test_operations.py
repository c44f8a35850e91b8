import json
import os
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from helpers import TINY, metric, need, run_offhand, scripted_server, text_of, wait_until
from offhand_bench.local_server import LocalServer


def post(server, state):
    return httpx.post(f"{server.url}/v1/systemone", json=TINY | {"state": state}, timeout=120)


def abandon(server, state):
    body = json.dumps(TINY | {"state": state}).encode()
    connection = socket.create_connection(("127.0.0.1", httpx.URL(server.url).port))
    connection.sendall(
        b"POST /v1/systemone HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body)
    )
    return connection


@pytest.fixture(scope="module")
def strict(built):
    with (
        LocalServer("--max-request-seconds", "1000", "--cache-mb", "0") as server,
        httpx.Client(base_url=server.url) as http,
    ):
        yield server, http


def test_overload_gets_529_and_readiness_stays(strict):
    server, http = strict
    with ThreadPoolExecutor(60) as pool, httpx.Client(timeout=120) as client:
        body = TINY | {"state": text_of(150)}
        pending = [pool.submit(client.post, f"{server.url}/v1/systemone", json=body) for _ in range(60)]
        assert http.get("/ready").status_code == 200
        replies = [future.result() for future in pending]
    assert {reply.status_code for reply in replies} == {200, 529}
    refusal = next(reply for reply in replies if reply.status_code == 529)
    assert int(refusal.headers["retry-after"]) * 1000 >= int(refusal.headers["retry-after-ms"]) > 0
    assert post(server, "Rain.").status_code == 200


def test_the_official_sdk_s_retries_get_through_a_burst(strict):
    from typesafe_sdk import Noul, TypeSafeClient

    server, http = strict
    burst = [abandon(server, text_of(30)) for _ in range(40)]
    wait_until(lambda: metric(http, "offhand_queue_requests") > 0)
    with TypeSafeClient(base_url=server.url) as client:
        assert client.system_one(state=text_of(30), questions={"q": Noul(instructions="Wet?")}).answers
    for connection in burst:
        connection.close()


def test_a_short_request_passes_a_long_one_whose_work_ends_with_its_client(strict):
    server, http = strict
    wait_until(lambda: metric(http, "offhand_queue_requests") == 0)
    with abandon(server, text_of(30_000)):
        wait_until(lambda: metric(http, "offhand_queue_requests") == 1)
        tokens = metric(http, 'offhand_stage_seconds_count{stage="total"}')
        assert post(server, "Rain.").status_code == 200
        assert metric(http, "offhand_queue_requests") == 1
    wait_until(lambda: metric(http, "offhand_queue_requests") == 0)
    assert metric(http, 'offhand_stage_seconds_count{stage="total"}') == tokens + 1


def test_500_clients_that_hang_up_leave_nothing_behind(strict):
    server, http = strict
    for _ in range(500):
        abandon(server, "Rain all day.").close()
    wait_until(lambda: metric(http, "offhand_queue_requests") == metric(http, "offhand_queue_seconds") == 0)
    assert post(server, "Rain.").status_code == 200
    assert not [line for line in server.log if '"level":"error"' in line]


def test_sigterm_turns_readiness_off_and_loses_no_admitted_request(built):
    flags = ["--latency-target-ms", "60000", "--drain-delay-seconds", "1"]
    with LocalServer(*flags) as server, httpx.Client(base_url=server.url) as http, ThreadPoolExecutor(4) as pool:
        pending = [pool.submit(post, server, text_of(300, seed)) for seed in range(4)]
        wait_until(
            lambda: (
                metric(http, "offhand_queue_requests") + metric(http, 'offhand_stage_seconds_count{stage="total"}') >= 4
            )
        )
        server.process.terminate()
        wait_until(lambda: http.get("/ready").status_code == 503)
        assert [future.result().status_code for future in pending] == [200] * 4
        assert server.process.wait() == 0


def test_work_past_the_drain_timeout_gets_503(built):
    flags = ["--drain-timeout-seconds", "0", "--max-request-seconds", "1000"]
    with LocalServer(*flags) as server, httpx.Client(base_url=server.url) as http, ThreadPoolExecutor(1) as pool:
        pending = pool.submit(post, server, text_of(30_000))
        wait_until(lambda: metric(http, "offhand_queue_requests") == 1)
        assert server.stop() == 0
        assert pending.result().json()["error"]["code"] == "unavailable"


def test_one_cpu_means_one_inference_thread_and_a_ceiling_gets_413(built):
    need("taskset")
    pinned = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    with LocalServer("--max-request-seconds", "1", wrapper=pinned) as server:
        assert "ceiling of 1 s" in post(server, text_of(30_000)).json()["error"]["message"]
        process = psutil.Process(server.process.pid)
        before = {thread.id: thread.user_time for thread in process.threads()}
        for _ in range(10):
            post(server, text_of(40))
        spent = sorted(thread.user_time - before.get(thread.id, 0) for thread in process.threads())
    assert spent[-1] > 3 * spent[-2]


@pytest.mark.parametrize(("damage", "message"), [("weights.bin", "is damaged"), ("seal.json", "wrong answers")])
def test_a_damaged_model_or_a_cpu_that_computes_wrongly_never_serves(built, tmp_path, damage, message):
    copy = shutil.copytree(built, tmp_path / "built" / built.name)
    if damage == "seal.json":
        seal = json.loads((copy / damage).read_text())
        (copy / damage).write_text(json.dumps(seal | {"probe_logits": [logit + 2 for logit in seal["probe_logits"]]}))
    else:
        with (copy / damage).open("r+b") as file:
            file.seek(50_000_000)
            file.write(b"rot")
    assert (
        message
        in run_offhand("serve", "--port", "0", status=2, env=os.environ | {"OFFHAND_HOME": str(tmp_path)}).stderr
    )
    shutil.rmtree(copy)


def test_hooks_by_import_path_and_traces(built, tmp_path):
    pytest.importorskip("opentelemetry.sdk")
    (tmp_path / "audit.py").write_text(
        "def on_predict_end(request, response):\n"
        f"    open({str(tmp_path / 'seen')!r}, 'w').write(request.state)\n    1 / 0\n"
    )
    trace_id = "ab" * 16
    with scripted_server((200, {}, {})) as (collector, received):
        flags = ["--hook", "audit", "--otlp-endpoint", collector]
        with LocalServer(*flags, environment={"PYTHONPATH": str(tmp_path)}) as server:
            reply = httpx.post(
                f"{server.url}/v1/systemone", json=TINY, headers={"traceparent": f"00-{trace_id}-{'cd' * 8}-01"}
            )
    assert reply.status_code == 200
    assert (tmp_path / "seen").read_text() == "Rain."
    assert received[0][0] == "/v1/traces"
    assert bytes.fromhex(trace_id) in received[0][2]
    assert b"Rain" not in received[0][2]
