"""Replicas behind the real HAProxy, with the configuration and the settings that compose.yaml gives them."""

import contextlib
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import pytest
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from tests.api.grpc import calling
from tests.slow.deployment.haproxy import haproxy
from tests.slow.deployment.programs import DOCKER, MODELS, read_yaml, running, status_of
from tests.slow.deployment.traffic import callers, double, is_computing, metric
from tests.slow.deployment.two_models import TwoModels
from tests.support.serving import ServerProcess, free_port, wait_until
from unbatch_client import Client
from unbatch_client.errors import ConnectionLost, Unavailable

REPLICA_ENV = read_yaml(DOCKER / "compose.yaml")["services"]["replica-1"]["environment"]
REPLICA_ENV["UNBATCH_GRPC_PORT"] = "0"  # as these replicas share an address
# HAProxy can send a small request again, but not one that is larger than its buffer.
SMALL_AND_LARGE = [3, 50_000] * 6
NOTICE_S = 1.5  # by when two of HAProxy's checks have failed


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start(stack):
    """Starts a replica, and kills it in the end, to skip its shutdown delay."""

    def start(replica):
        stack.enter_context(replica)
        stack.callback(replica.process.kill)
        return replica

    return start


@pytest.fixture
def replicas(start):
    return [start(ServerProcess(MODELS, env=REPLICA_ENV)) for _ in range(3)]


def in_front_of(*replicas):
    return haproxy([f"127.0.0.1:{replica.port}" for replica in replicas])


def wait_for_traffic(*replicas):
    def answered(replica):
        return metric(replica, "unbatch_requests_total", outcome="ok")

    for replica in replicas:
        enough = answered(replica) + 20
        wait_until(lambda: answered(replica) >= enough)  # noqa: B023


def test_a_rolling_restart_fails_no_request_even_without_retries(replicas, start):
    with in_front_of(*replicas) as url, callers(url, SMALL_AND_LARGE, retries=0) as outcomes:
        for replica in replicas:
            wait_for_traffic(*replicas)
            replica.process.send_signal(signal.SIGTERM)
            assert replica.process.wait(40) == 0
            start(replica)
        wait_for_traffic(*replicas)

    print(outcomes)
    assert list(outcomes) == ["ok"]


def test_killing_a_replica_fails_no_call_of_the_sdk(replicas):
    victim, *survivors = replicas
    with in_front_of(*replicas) as url, callers(url, SMALL_AND_LARGE) as outcomes:
        wait_for_traffic(*replicas)
        victim.process.kill()
        wait_for_traffic(*survivors)

    print(outcomes)
    assert list(outcomes) == ["ok"]


def test_a_request_that_may_have_run_is_left_to_its_caller(replicas, tmp_path):
    with in_front_of(*replicas) as url, Client(url, retries=0) as client, ThreadPoolExecutor() as threads:
        call = threads.submit(double, client, timeout_micros=20_000_000, wait_for=str(tmp_path / "never"))
        wait_until(lambda: next(filter(is_computing, replicas), None)).process.kill()

        with pytest.raises(ConnectionLost, match="No answer"):
            call.result()
        assert not any(is_computing(replica) for replica in replicas if replica.process.poll() is None)


def test_a_refused_request_goes_to_another_replica(start):
    full = start(ServerProcess(MODELS, "--max-queued-rows", 1))
    roomy = [start(ServerProcess(MODELS)) for _ in range(2)]

    with in_front_of(full, *roomy) as url, callers(url, [3] * 12, retries=0) as outcomes:
        wait_until(lambda: metric(full, "unbatch_requests_total", outcome="unavailable") >= 20)

    assert list(outcomes) == ["ok"]


@pytest.fixture
def two_model_replicas(start, tmp_path):
    return [start(TwoModels(tmp_path / str(number), REPLICA_ENV)) for number in range(3)]


def break_and_wait(*replicas_and_models):
    for replica, model in replicas_and_models:
        replica.break_model(model)
    time.sleep(NOTICE_S)


def test_a_broken_models_requests_of_any_size_go_to_where_it_works(two_model_replicas):
    first, second, whole = two_model_replicas
    with in_front_of(*two_model_replicas) as url:
        break_and_wait((first, "double"), (second, "double"))
        with callers(url, SMALL_AND_LARGE, retries=0) as outcomes:
            wait_for_traffic(whole)

    assert list(outcomes) == ["ok"]


def test_a_model_that_is_down_everywhere_leaves_the_other_serving(two_model_replicas):
    draining, *others = two_model_replicas
    with in_front_of(*two_model_replicas) as url:
        break_and_wait(*((replica, "other") for replica in two_model_replicas))
        with callers(url, SMALL_AND_LARGE, retries=0) as outcomes:
            wait_for_traffic(*two_model_replicas)
            draining.process.send_signal(signal.SIGTERM)
            assert draining.process.wait(40) == 0
            wait_for_traffic(*others)
        with Client(url, retries=0) as client, pytest.raises(Unavailable):
            double(client, model="other")

    assert list(outcomes) == ["ok"]


def test_both_models_are_served_though_no_replica_has_both(two_model_replicas):
    first, second, third = two_model_replicas
    with in_front_of(*two_model_replicas) as url:
        break_and_wait((first, "double"), (second, "double"), (third, "other"))
        with (
            callers(url, [3] * 4, model="other") as others,
            callers(url, SMALL_AND_LARGE, retries=20) as doubles,
        ):
            wait_for_traffic(*two_model_replicas)
        with callers(url, [3], retries=0) as unaided:
            wait_for_traffic(third)

    assert list(others) == list(doubles) == list(unaided) == ["ok"]


def test_a_hang_up_reaches_the_replica(start, tmp_path):
    replica = start(ServerProcess(MODELS))
    body = {
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 1], "data": [1]}],
        "parameters": {"wait_for": str(tmp_path / "never")},
    }
    with in_front_of(replica) as url:
        with pytest.raises(httpx.ReadTimeout):
            httpx.post(f"{url}/v2/models/double/infer", json=body, timeout=1, trust_env=False)

        wait_until(lambda: metric(replica, "unbatch_requests_total", outcome="hung_up") == 1, timeout_s=10)


def test_with_no_replica_callers_get_the_servers_kind_of_503(start):
    replica = start(ServerProcess(MODELS))
    with in_front_of(replica) as url, Client(url, retries=0) as client:
        replica.process.kill()
        wait_until(lambda: status_of(f"{url}/v2/health/live") == 503)

        with pytest.raises(Unavailable, match=r"^No replica is ready\.$"):
            double(client)


def test_a_replica_is_followed_to_its_new_address(start, stack, tmp_path):
    hosts, dns_port = tmp_path / "hosts", free_port()
    hosts.write_text("127.0.0.1 replica-1\n")
    dnsmasq = ["dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts"]
    dnsmasq += ["--bind-interfaces", "--listen-address=127.0.0.1", f"--port={dns_port}"]
    dns = stack.enter_context(running(*dnsmasq, f"--addn-hosts={hosts}"))
    old = start(ServerProcess(MODELS))

    with haproxy([f"replica-1:{old.port}"], f"127.0.0.1:{dns_port}") as url, Client(url) as client:
        old.process.kill()
        old.process.wait()
        serve = [sys.executable, "-m", "unbatch", "serve", MODELS]
        stack.enter_context(running(*serve, "--host", "127.0.0.2", "--port", old.port))
        hosts.write_text("127.0.0.2 replica-1\n")
        dns.send_signal(signal.SIGHUP)

        client.wait_until_ready(timeout_micros=30_000_000)
        double(client)


def test_grpc_calls_on_one_connection_are_spread_and_follow_a_restart():
    ports, listen = [free_port(), free_port()], f"127.0.0.1:{free_port()}"
    addresses = {f"GRPC_REPLICA_{n}": f"127.0.0.1:{port}" for n, port in enumerate([*ports, free_port()], 1)}
    flags = (f"{calling.MODELS}:affine", "--shutdown-delay-seconds", 2, "--grpc-port")
    with (
        ServerProcess(*flags, ports[0]) as first,
        ServerProcess(*flags, ports[1]) as second,
        haproxy([f"127.0.0.1:{each.port}" for each in (first, second)], GRPC_LISTEN=listen, **addresses),
        grpc.insecure_channel(listen) as channel,
    ):
        stub, request = GRPCInferenceServiceStub(channel), calling.affine_request()
        send, replies = calling.open_stream(stub)
        send(request)
        assert next(replies).infer_response.outputs  # while the stream is still open
        send(None)
        for _ in range(20):
            stub.ModelInfer(request)
        assert all(metric(each, "unbatch_requests_total", outcome="ok") > 5 for each in (first, second))

        first.process.send_signal(signal.SIGTERM)
        while first.process.poll() is None:
            stub.ModelInfer(request)
        stub.ModelInfer(request)
