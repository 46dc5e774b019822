"""What is tried again, what never is, and the deadline over it all."""

import socket

import httpx
import numpy as np
import pytest

from tests.support.serving import LONGEST_STALL_S
from unbatch_client import (
    Client,
    ConnectionLost,
    DeadlineExceeded,
    InvalidArgument,
    ModelError,
    Unavailable,
    UnbatchError,
    retries,
)

X = {"x": np.float32([[1, 2]])}


def test_a_refusal_and_a_hang_up_are_retried(connect, gateway):
    gateway.script = ["refuse", "hang_up", "refuse"]

    assert connect(gateway.url).infer("affine", X)["y"].tolist() == [[3, 5]]
    assert len(gateway.posts) == 4


def test_retries_run_out(connect, gateway):
    gateway.script = ["refuse"] * 10

    with pytest.raises(Unavailable, match="busy"):
        connect(gateway.url, retries=2).infer("affine", X)
    assert len(gateway.posts) == 3


@pytest.mark.parametrize("script", [["hang_up"], ["hang_up", "refuse"], ["refuse", "hang_up", "refuse"]])
def test_a_call_that_may_have_been_computed_never_ends_as_unavailable(connect, gateway, script):
    gateway.script = list(script)

    with pytest.raises(ConnectionLost, match="may have been computed") as raised:
        connect(gateway.url, retries=len(script) - 1).infer("affine", X)
    assert not isinstance(raised.value, Unavailable)
    assert len(gateway.posts) == len(script)


def test_a_stock_transport_also_tells_a_hang_up_from_no_connection(gateway):
    gateway.script = ["hang_up"]
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        for url, error in {
            gateway.url: ConnectionLost,
            f"127.0.0.1:{reserved.getsockname()[1]}": Unavailable,
        }.items():
            with Client(url, retries=0, transport=httpx.HTTPTransport()) as client, pytest.raises(error):
                client.infer("affine", X)


@pytest.fixture
def long_outage(gateway, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE_S", 0.001)
    monkeypatch.setattr(retries, "LONGEST_PAUSE_S", 0.001)
    gateway.script = ["refuse"] * 20


def test_a_call_with_a_deadline_outlasts_an_outage(connect, gateway, long_outage):
    assert connect(gateway.url).infer("affine", X, timeout_micros=30_000_000)["y"].tolist() == [[3, 5]]


def test_a_call_without_a_deadline_soon_gives_up(connect, gateway, long_outage):
    with pytest.raises(Unavailable):
        connect(gateway.url).infer("affine", X)
    assert len(gateway.posts) == 6


@pytest.mark.parametrize("timeout_micros", [30_000_000, None])
def test_map_outlasts_an_outage(connect, gateway, long_outage, timeout_micros):
    (result,) = connect(gateway.url).map("affine", [[1, 2]], timeout_micros=timeout_micros)

    assert result["y"].tolist() == [3, 5]


def test_a_stated_number_of_retries_holds_within_a_deadline(connect, gateway, long_outage):
    with pytest.raises(Unavailable):
        connect(gateway.url, retries=7).infer("affine", X, timeout_micros=30_000_000)
    assert len(gateway.posts) == 8


def test_a_refused_call_tries_again_on_a_new_connection(connect, gateway):
    gateway.script = ["refuse"]

    connect(gateway.url).infer("affine", X)

    assert len(gateway.client_ports) == 2


@pytest.mark.parametrize(("x", "error"), [([[1, 2, 3]], InvalidArgument), ([[-13, 0]], ModelError)])
def test_a_bad_request_or_a_model_error_is_sent_once(connect, gateway, x, error):
    with pytest.raises(error):
        connect(gateway.url).infer("affine", x)
    assert len(gateway.posts) == 1


@pytest.mark.parametrize(
    ("fault", "cause"), [("cut_short", "middle of the reply"), ("bad_gateway", "502.*Bad")]
)
def test_a_request_that_may_have_been_computed_is_sent_once(connect, gateway, fault, cause):
    gateway.script = [fault]

    with pytest.raises(UnbatchError, match=cause):
        connect(gateway.url).infer("affine", X)
    assert len(gateway.posts) == 1


def test_each_attempt_carries_what_is_left_of_the_deadline(connect, gateway):
    gateway.script = ["refuse", "refuse"]

    # Obeying `Retry-After: 60` would overrun this.
    connect(gateway.url).infer("affine", X, timeout_micros=30_000_000)

    first, second, third = (post["parameters"]["timeout"] for post in gateway.posts)
    assert 30_000_000 >= first > second > third


def test_without_a_deadline_the_server_keeps_its_own(connect, gateway):
    connect(gateway.url).infer("affine", X)

    assert "timeout" not in gateway.posts[0]["parameters"]


def test_the_deadline_ends_the_retries(connect, gateway):
    gateway.script = ["refuse"] * 100

    with pytest.raises((Unavailable, DeadlineExceeded)):
        connect(gateway.url, retries=99).infer("affine", X, timeout_micros=100_000)
    assert len(gateway.posts) <= 4


def test_the_deadline_ends_a_trickling_reply_which_no_later_call_receives(connect, gateway):
    gateway.script = ["trickle"]
    client = connect(gateway.url)

    with pytest.raises(DeadlineExceeded, match=f"{LONGEST_STALL_S * 1000} ms"):
        client.infer("affine", X, timeout_micros=LONGEST_STALL_S * 10**6)
    assert client.infer("affine", [[10, 20]])["y"].tolist() == [[21, 41]]


def test_a_slow_model_runs_into_the_deadline(client, gate):
    with pytest.raises(DeadlineExceeded):
        client.infer("affine", X, parameters={"wait_for": gate.path}, timeout_micros=50_000)


def test_a_connection_is_kept_for_the_next_call(connect, gateway):
    client = connect(gateway.url)
    for _ in range(3):
        client.infer("affine", X)

    assert len(gateway.client_ports) == 1


def test_a_reply_may_end_with_its_connection(connect, gateway):
    gateway.script = ["end_by_closing"]
    client = connect(gateway.url, retries=0)

    assert [client.infer("affine", X)["y"].tolist() for _ in range(2)] == [[[3, 5]]] * 2


def test_an_idle_connection_that_the_server_closed_costs_no_retry(gateway):
    gateway.script = ["answer_then_hang_up"]
    with Client(gateway.url, retries=0) as client:
        client.infer("affine", X)
        assert gateway.has_closed_one.wait(30)

        assert client.infer("affine", X)["y"].tolist() == [[3, 5]]
