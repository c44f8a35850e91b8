import httpx
import pytest

from helpers import BASE_ID, TINY, copy_of_base, run_offhand
from offhand_bench.local_server import LocalServer


@pytest.fixture(scope="module")
def keyed(built, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keyed")
    (folder / "keys").write_text("# who may call\nnarrow-key models=private\nslow-key rate=0.001\nbatch-key rate=1\n")
    flags = ["--api-key-file", str(folder / "keys"), "--probe-port", "0", "--probe-host", "127.0.0.1"]
    flags += ["--model", "base", "--model", str(copy_of_base(folder / "private"))]
    with LocalServer(*flags, environment={"OFFHAND_API_KEYS": "first-key, second-key"}) as server:
        yield server


def post(server, key, body=TINY, path="/v1/systemone"):
    return httpx.post(server.url + path, json=body, headers={"authorization": f"Bearer {key}"})


def test_everything_but_the_probes_needs_a_key(keyed):
    assert [post(keyed, key).status_code for key in ("first-key", "second-key", "first", "first-key2")] == [
        200,
        200,
        401,
        401,
    ]
    for path in ("/v1/models", "/metrics", "/openapi.json", "/presets", "/predict", "/predict/batch", "/nowhere"):
        assert httpx.get(keyed.url + path).status_code == 401
    assert [httpx.get(keyed.url + path).status_code for path in ("/health", "/ready")] == [200, 200]
    assert "-key" not in "".join(keyed.log)


def test_a_key_s_model_list_holds_through_aliases(keyed):
    statuses = [
        post(keyed, "narrow-key", TINY | {"model": name}).status_code
        for name in ("private", BASE_ID, "jev-latest", "offhand-auto")
    ]
    assert statuses == [200, 403, 403, 403]
    listing = httpx.get(f"{keyed.url}/v1/models", headers={"authorization": "Bearer narrow-key"}).json()
    assert [model["id"] for model in listing["data"]] == ["private"]


def test_rate_limits_are_per_key_and_count_a_batch_s_requests(keyed):
    first, second = post(keyed, "slow-key"), post(keyed, "slow-key")
    assert (first.status_code, second.status_code, post(keyed, "first-key").status_code) == (200, 429, 200)
    assert int(second.headers["retry-after"]) > 900
    assert post(keyed, "batch-key", {"requests": [TINY] * 30}, "/predict/batch").status_code == 200
    assert post(keyed, "batch-key").status_code == 429


def test_the_probe_port_serves_only_probes_and_metrics(keyed):
    assert "offhand_queue_requests" in httpx.get(f"{keyed.probe_url}/metrics").text
    assert (
        httpx.post(
            f"{keyed.probe_url}/v1/systemone", json=TINY, headers={"authorization": "Bearer first-key"}
        ).status_code
        == 404
    )


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://other.example"},
        {"origin": "null"},
        {"host": "other.example", "origin": "http://other.example"},
    ],
)
def test_a_keyless_server_refuses_other_origins(http, headers):
    assert http.post("/v1/systemone", json=TINY, headers=headers).status_code == 403


def test_listening_beyond_loopback_needs_a_key():
    assert "--no-auth" in run_offhand("serve", "--host", "0.0.0.0", "--port", "0", status=2).stderr


def test_a_bad_key_file_names_the_line_and_not_the_key(tmp_path):
    (tmp_path / "keys").write_text("good\nhush rate=fast\n")
    message = run_offhand("serve", "--api-key-file", tmp_path / "keys", status=2).stderr
    assert "line 2" in message
    assert "hush" not in message


def test_a_unix_socket(built, tmp_path):
    path = tmp_path / "s"
    with LocalServer("--socket", str(path)), httpx.Client(transport=httpx.HTTPTransport(uds=str(path))) as client:
        assert client.post("http://offhand/v1/systemone", json=TINY).status_code == 200
    assert not path.exists()
