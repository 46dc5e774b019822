"""ModelStreamInfer."""

import queue

import numpy as np
import pytest
import tritonclient.grpc as triton

from tests.api.grpc.calling import (
    AFFINE,
    affine_request,
    countdown_request,
    failure,
    inputs,
    open_stream,
    output,
)
from tests.support.scraping import metric
from tests.support.serving import wait_until


def summary(reply):
    """Its id, its error or else its first value, and whether it is its request's last."""
    response = reply.infer_response
    first = output(response, response.outputs[0].name).flat[0] if response.outputs else None
    return response.id, reply.error_message or first, response.parameters["triton_final_response"].bool_param


def test_tritonclient_streams_for_several_models_and_goes_on_after_an_error(server):
    results = queue.SimpleQueue()
    with triton.InferenceServerClient(server.grpc_address) as client:
        client.start_stream(lambda result, error: results.put(error or result))
        client.async_stream_infer(AFFINE, inputs(x=np.float32([[1]])))
        client.async_stream_infer("nope", inputs(x=np.float32([[1]])))
        client.async_stream_infer("echo", inputs(int8=np.int8([[7]])))
        first, error, last = [results.get(timeout=30) for _ in range(3)]

    assert (first.as_numpy("y").item(), last.as_numpy("same_int8").item()) == (3, 7)
    assert "'nope' is not found" in error.message()


def test_one_stream_fills_a_batch_and_only_requests_without_ids_wait_for_each_other(stub, http, gate):
    send, replies = open_stream(stub)
    send(affine_request([[0]], wait_for=gate.path))
    wait_until(gate.is_reached)
    for number in range(1, 6):
        send(affine_request([[number]]))
    send(affine_request(what=1))
    send(affine_request(id="overtakes", what=1))
    send(None)

    assert summary(next(replies))[::2] == ("overtakes", True)
    assert metric(http, "queued_rows") == 5
    gate.open()
    *values, error = [summary(reply)[1] for reply in replies]
    assert values == [1, 3, 5, 7, 9, 11]
    assert "no parameter 'what'" in error


@pytest.mark.parametrize(
    ("request_", "code"),
    [(affine_request(what=1), "INVALID_ARGUMENT"), (countdown_request(3, fail_at=1), "INTERNAL")],
)
def test_an_error_ends_the_stream_if_that_was_asked_for(stub, request_, code):
    send, replies = open_stream(stub, metadata=[("triton_grpc_error", "true")])
    send(request_)
    assert failure(list, replies)[0] == code


def test_a_stream_is_not_read_beyond_its_window_and_leaving_withdraws_it_all(stub, http, gate):
    send, replies = open_stream(stub)
    send(affine_request(wait_for=gate.path))
    wait_until(gate.is_reached)
    for _ in range(1100):
        send(affine_request())

    wait_until(lambda: metric(http, "queued_rows") >= 1023)
    assert metric(http, "queued_rows") == 1023
    replies.cancel()
    wait_until(lambda: metric(http, "queued_rows") == metric(http, "buffered_bytes") == 0)


@pytest.mark.parametrize(
    ("given", "ending"),
    [
        ({}, [(1, True)]),
        ({"triton_enable_empty_final_response": True}, [(1, False), (None, True)]),
    ],
)
def test_a_streaming_model_sends_each_chunk(stub, given, ending):
    requests = [countdown_request(3, "a", **given), countdown_request(2, "b", **given)]
    replies = list(map(summary, stub.ModelStreamInfer(iter(requests))))

    assert [each[1:] for each in replies if each[0] == "a"] == [(3, False), (2, False), *ending]
    assert [each[1:] for each in replies if each[0] == "b"] == [(2, False), *ending]


def test_a_failure_after_some_chunks_is_the_last_message(stub):
    first, last = map(summary, stub.ModelStreamInfer(iter([countdown_request(3, "a", fail_at=2)])))
    assert first == ("a", 3, False)
    assert (last[0], "Lost count" in last[1], last[2]) == ("a", True, True)


def test_a_unary_call_gets_all_the_chunks_at_once(stub):
    assert output(stub.ModelInfer(countdown_request(3)), "tick").tolist() == [[3, 2, 1]]


def test_a_reader_that_falls_behind_pauses_its_model_and_loses_nothing(stub, http):
    replies = stub.ModelStreamInfer(iter([countdown_request(60, size=2**20)]))
    wait_until(lambda: metric(http, "buffered_bytes"))
    assert output(stub.ModelInfer(countdown_request(60)), "tick").size == 60  # time enough to run it all

    assert metric(http, "buffered_bytes") < 2**23
    assert [summary(reply)[1] for reply in replies] == list(range(60, 0, -1))


def test_a_stream_that_ends_on_one_of_many_errors_disturbs_nobody(stub, gate, caplog):
    held = stub.ModelInfer.future(affine_request(wait_for=gate.path))
    wait_until(gate.is_reached)
    requests = [affine_request(timeout=20_000)] * 50
    assert failure(list, stub.ModelStreamInfer(iter(requests), metadata=[("triton_grpc_error", "true")]))
    other = stub.ModelInfer.future(affine_request())
    gate.open()

    assert output(held.result(), "y").tolist() == output(other.result(), "y").tolist() == [[3, 5]]
    assert not caplog.records
