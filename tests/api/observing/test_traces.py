import contextlib
import os
import time
from types import SimpleNamespace

import numpy as np
import pytest
import tritonclient.grpc as triton
from opentelemetry.sdk.trace import TracerProvider

from tests.api.observing.calls import logged, say, say_without_waiting
from tests.api.observing.receiver import attributes
from tests.support.scraping import metric
from tests.support.serving import LONGEST_STALL_S, wait_until
from unbatch.api.http.exchange import Exchange
from unbatch.api.http.site import Site
from unbatch.api.observing.observers import observing, wants_traces
from unbatch.api.observing.traces import Traces
from unbatch.api.settings import ServerSettings

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


def test_a_request_continues_its_callers_trace_with_queue_and_compute(server, receiver):
    say(server, "a", "continued", traceparent=f"00-{TRACE}-{PARENT}-01", tracestate="vendor=1")
    span = receiver.request("continued")
    queue, compute = map(receiver.children(span).get, ("queue", "compute"))

    assert (span.trace_id.hex(), span.parent_span_id.hex(), span.trace_state) == (TRACE, PARENT, "vendor=1")
    assert (span.name, span.kind) == ("POST /v1/models/{model}:predict", span.SPAN_KIND_SERVER)
    assert (
        attributes(span).items() >= {"unbatch.model": "talkative", "http.response.status_code": 200}.items()
    )
    assert span.start_time_unix_nano == queue.start_time_unix_nano < queue.end_time_unix_nano
    assert queue.end_time_unix_nano == compute.start_time_unix_nano < compute.end_time_unix_nano
    assert compute.end_time_unix_nano < span.end_time_unix_nano
    assert span.end_time_unix_nano / 1e9 == pytest.approx(time.time(), abs=2 * LONGEST_STALL_S)
    assert receiver.resource["service.name"] == "unbatch"


def test_requests_that_ran_together_link_to_one_batch_and_it_to_them(server, receiver, tmp_path):
    with contextlib.ExitStack() as callers:
        callers.enter_context(say_without_waiting(server, f"wait {tmp_path}/gate", "ahead"))
        logged(server, message=f"Heard wait {tmp_path}/gate.")
        for name in ("one", "two"):
            callers.enter_context(say_without_waiting(server, "a", name))
        wait_until(lambda: metric(server.http, "queued_rows", model="talkative") == 2)
        (tmp_path / "gate").touch()
        one, two = receiver.request("one"), receiver.request("two")

    (batch,) = receiver.linked(one)
    assert receiver.linked(two) == [batch]
    assert receiver.linked(batch) in ([one, two], [two, one])
    assert attributes(batch)["unbatch.batch_size"] == 2


def test_a_grpc_call_is_traced_and_logged_too(server, receiver, grpc_port):
    size = triton.InferInput("size", [1], "INT64").set_data_from_numpy(np.array([4]))
    with triton.InferenceServerClient(f"127.0.0.1:{grpc_port}") as client:
        assert client.is_server_live(headers={"x-request-id": "rpc-probe"})
        client.infer(
            "double", [size], headers={"x-request-id": "rpc", "traceparent": f"00-{TRACE}-{PARENT}-01"}
        )
    span, (line,) = receiver.request("rpc"), logged(server, request_id="rpc")

    assert (span.name, span.parent_span_id.hex()) == ("inference.GRPCInferenceService/ModelInfer", PARENT)
    assert attributes(span).items() >= {"rpc.status_code": "OK", "unbatch.model": "double"}.items()
    assert list(receiver.children(span)) == ["queue", "compute"]
    assert "rpc-probe" not in [attributes(each).get("unbatch.request_id") for each in receiver.spans]
    assert (line["method"], line["client"], line["status"], line["model"]) == (
        "gRPC",
        "127.0.0.1",
        200,
        "double",
    )


def test_a_pipeline_has_a_span_for_each_step(server, receiver):
    say(server, "a", "piped", model="both")
    assert list(receiver.children(receiver.request("piped"))) == ["talkative", "double", "queue", "compute"]


@pytest.mark.parametrize(("text", "is_error"), [("fail", True), (1, False)])
def test_only_the_servers_failures_are_errors(server, receiver, text, is_error):
    say(server, text, f"failed-{text}")
    span = receiver.request(f"failed-{text}")
    assert (span.status.code == span.status.STATUS_CODE_ERROR) == is_error


def test_an_unsampled_caller_is_not_recorded_and_a_bad_header_starts_a_new_trace(server, receiver):
    say(server, "a", "unsampled", traceparent=f"00-{TRACE}-{PARENT}-00")
    assert say(server, "a", "garbled", traceparent=f"ff-{TRACE}-{PARENT}-01").is_success

    assert not receiver.request("garbled").parent_span_id
    assert "unsampled" not in [attributes(span).get("unbatch.request_id") for span in receiver.spans]


def test_callers_cannot_have_every_request_recorded():
    tracer = TracerProvider(shutdown_on_exit=False).get_tracer("test")
    traces, caller = Traces(tracer, tracer, "http", is_rationed=True), SimpleNamespace(peer="")
    exchanges = [Exchange(id, b"", 1 + id / 2000, b"POST", b"/", {}) for id in range(2000)]

    assert sum(bool(traces.begin(each, caller)) for each in exchanges) == pytest.approx(500 + 200, abs=2)


@pytest.fixture
def otel(monkeypatch):
    def set_only(**values):
        for name in [name for name in os.environ if name.startswith("OTEL_")]:
            monkeypatch.delenv(name)
        for name, value in values.items():
            monkeypatch.setenv(f"OTEL_{name}", value)

    return set_only


@pytest.mark.parametrize(
    ("variables", "is_on"),
    [
        ({"SERVICE_NAME": "mine", "EXPORTER_OTLP_ENDPOINT": ""}, False),
        ({"EXPORTER_OTLP_TRACES_ENDPOINT": "given"}, True),
        ({"TRACES_EXPORTER": "console"}, True),
        ({"EXPORTER_OTLP_ENDPOINT": "given", "TRACES_EXPORTER": "none"}, False),
        ({"EXPORTER_OTLP_ENDPOINT": "given", "SDK_DISABLED": "TRUE"}, False),
    ],
)
def test_the_standard_variables_switch_traces(otel, variables, is_on):
    otel(**variables)
    assert wants_traces() == is_on


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({}, ""),
        ({"TRACES_EXPORTER": "pigeon"}, "no exporter 'pigeon'"),
        ({"TRACES_EXPORTER": "otlp", "EXPORTER_OTLP_PROTOCOL": "smoke"}, "grpc or http/protobuf"),
    ],
)
async def test_while_off_or_misconfigured_nothing_stands_in_a_requests_way(
    otel, caplog, variables, complaint
):
    otel(**variables)
    site = Site(ServerSettings())
    site.turn.handle = print
    async with observing(site):
        assert site.turn.handle is print
    assert complaint in caplog.text
