"""Who can reach the server, and what their text can do once it is there."""

import contextlib
import json
import pickle
import ssl
import time

import httpx
import psutil
import pytest

import unbatch
from tests.support.serving import LONGEST_STALL_S, ServerProcess, make_certificate, tensor, wait_until
from tests.support.wire import Wire, body_of, buffered_bytes, data_of, head, post
from tests.system.faults import ASKS_FOR_32_MIB, MODELS

KEY = "open-sesame"
BEARER = {"authorization": f"Bearer {KEY}"}
ECHO = "/v2/models/echo/infer"
FORGERY = "\r\n2030-01-01 00:00:00 INFO forged\x1b[2J\u2028"


@pytest.fixture(scope="module")
def server():
    with ServerProcess(f"{MODELS}:echo", env={"UNBATCH_API_KEY": KEY}) as server:
        yield server
        assert KEY not in server.log


def test_only_loopback_is_listened_on(server):
    processes = [psutil.Process(server.process.pid), *server.workers]
    sockets = [each for process in processes for each in process.net_connections() if each.status == "LISTEN"]

    assert [each.laddr for each in sockets] == [("127.0.0.1", server.port)]


@pytest.mark.parametrize(
    "given", [None, "Bearer", f"Bearer {KEY[:-1]}", f"Bearer {KEY}é", f"Basic {KEY}", KEY]
)
def test_infer_needs_the_key(server, given):
    with Wire(server.port) as wire:
        assert data_of(wire.send(post(ECHO, body_of([[1]]), BEARER)).reply()) == [1]
        refused = wire.send(post(ECHO, body_of([[1]]), {"authorization": given} if given else {})).reply()

    assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")


def test_every_route_but_health_needs_the_key(server):
    documented = server.http.get("/openapi.json", headers=BEARER).json()["paths"]
    routes = [
        (method.upper(), path.replace("{model}", "echo"))
        for path in documented
        for method in documented[path]
    ]
    routes += [("GET", path) for path in ("/openapi.json", "/nowhere", "/v2/health/live/../../../metrics")]
    routes += [
        ("GET", f"/ui/{path}") for path in ("report", "form/echo", "libraries/chart.js", "files/../report")
    ]

    open_routes = set()
    for method, path in routes:
        with Wire(server.port) as wire:
            if (status := wire.send(head(path, method=method)).reply().status_code) != 401:
                open_routes.add((path, status))
    probes = ("/v2/health/live", "/v2/health/ready", "/v2/health/serving", "/health", "/ping")
    assert len(routes) > 15
    assert open_routes == {(path, 200) for path in probes}


@pytest.mark.parametrize("path", [ECHO, "/v2/health/live"])
def test_without_the_key_no_body_is_waited_for(server, path):
    with Wire(server.port) as wire:
        assert (
            wire.send(head(path, {"content-length": 10**6, "expect": "100-continue"})).reply().status_code
            == 401
        )


def test_a_model_cannot_see_the_key(server):
    assert KEY not in str(server.workers[0].environ())


def test_nothing_is_unpickled_and_no_name_chooses_a_file(server, tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "touched").touch, ()

    pickled = pickle.dumps(Touch())
    for headers in (
        {},
        {"content-type": "application/python-pickle"},
        {"inference-header-content-length": "0"},
    ):
        server.http.post(ECHO, content=pickled, headers=BEARER | headers)
    (tmp_path / "other.py").write_text(f"open({str(tmp_path / 'touched')!r}, 'w')")
    for path in (f"/v2/models/{tmp_path}/other.py/infer", f"/v2/repository/models/{tmp_path}/other.py/load"):
        assert server.http.post(path, content=body_of([[1]]), headers=BEARER).is_error

    assert not (tmp_path / "touched").exists()


def test_a_caller_s_text_stays_text_in_logs_headers_and_metrics(server):
    inputs = [tensor("x", "FP32", [1], [1]), tensor("text", "BYTES", [], [FORGERY])]
    body = json.dumps({"inputs": inputs, "id": FORGERY, "parameters": {"fail": True}}).encode()
    earlier = len(server.log)

    with Wire(server.port) as wire:
        reply = wire.send(post(ECHO, body, BEARER | {"x-request-id": "forged\t\x9b2J"})).reply()
        missing = wire.send(post("/v2/models/forged%0d%0aforged:%22/infer", body, BEARER)).reply()

    assert (reply.status_code, missing.status_code) == (500, 404)
    assert (
        "forged" not in f"{reply.headers}{missing.headers}{server.http.get('/metrics', headers=BEARER).text}"
    )
    heading, *details = server.log[earlier:].splitlines()
    assert "forged" in heading
    assert all(line.startswith("  | ") for line in details)
    assert all(line.isprintable() for line in [heading, *details])


@pytest.fixture(scope="module")
def tls_files(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def tls(tls_files):
    return ssl.create_default_context(cafile=tls_files[0])


@pytest.fixture(scope="module")
def secure(tls_files, tls):
    flags = (
        "--tls-cert",
        tls_files[0],
        "--tls-key",
        tls_files[1],
        "--stall-timeout-seconds",
        LONGEST_STALL_S,
    )
    with (
        ServerProcess(f"{MODELS}:echo", f"{MODELS}:expand", "--max-body-bytes", 1000, *flags) as server,
        httpx.Client(
            base_url=f"https://127.0.0.1:{server.port}", verify=tls, timeout=30, trust_env=False
        ) as server.http,
    ):
        yield server
        assert "ERROR" not in server.log


def test_tls_serves_within_the_limits(secure, tls):
    with Wire(secure.port, tls) as wire:
        assert data_of(wire.send(post(ECHO, body_of([[1]]))).reply()) == [1]
        assert wire.send(post(ECHO, b" " * 10**6)).reply().status_code == 413


def test_tls_delivers_a_large_reply_before_closing(secure, tls):
    with Wire(secure.port, tls) as wire:
        reply = wire.send(post("/v2/models/expand/infer", ASKS_FOR_32_MIB, {"connection": "close"})).reply()

    assert reply.content.endswith(bytes(2**25))


def test_tls_drops_plain_http_a_stalled_handshake_and_a_client_that_never_reads(secure, tls):
    def rows_expanded():
        return secure.http.get("/v2/models/expand/stats").json()["model_stats"][0]["inference_count"]

    earlier_rows = rows_expanded()
    with Wire(secure.port) as plain, Wire(secure.port) as silent, Wire(secure.port, tls) as deaf:
        plain.send(post(ECHO, body_of([[1]])))
        deaf.send(post("/v2/models/expand/infer", ASKS_FOR_32_MIB))

        wait_until(lambda: rows_expanded() > earlier_rows)
        wait_until(lambda: all(each.is_closed_by_server for each in (plain, silent, deaf)))
        wait_until(lambda: buffered_bytes(secure) == 0)


def test_an_idle_tls_client_does_not_hold_up_a_shutdown(tls_files, tls):
    settings = {"tls_cert": tls_files[0], "tls_key": tls_files[1], "shutdown_grace_seconds": 600}
    with contextlib.ExitStack() as outlasting:
        with unbatch.Server(f"{MODELS}:echo", port=0, **settings) as server:
            wire = outlasting.enter_context(Wire(httpx.URL(server.url).port, tls))
            assert data_of(wire.send(post(ECHO, body_of([[1]]))).reply()) == [1]
            stopped_at = time.monotonic()

        assert time.monotonic() - stopped_at < 20  # TLS itself would wait 30 s for a goodbye


def test_a_certificate_without_its_key_is_refused_at_the_start(tls_files):
    with (
        pytest.raises(unbatch.LoadError, match="matching PEM pair"),
        unbatch.Server(port=0, tls_cert=tls_files[0]),
    ):
        pass
