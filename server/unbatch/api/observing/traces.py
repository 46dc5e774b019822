"""OpenTelemetry spans: one for a request, with its queue and compute times, and one for a batch.

A span has one parent, and a batch has many callers. So a batch starts a trace of its own, and it and
its requests link to each other.
"""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from opentelemetry import propagate
from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, Tracer, set_span_in_context

from unbatch.api.http.exchange import HUNG_UP, RPC, Exchange, Writer
from unbatch.api.observing.ending import Ending, printable_path
from unbatch.engine.running import RunningBatch
from unbatch.workers.monitor import model_labels

# Spans cost many times what a request does, and any caller may ask for them.
_REQUESTS_PER_S = 200
_BURST_S = 2.5
_MAX_BATCHES_PER_REQUEST = 32
_CLOCK_STEP_NS = 10**7

_MODEL_IN_PATH = re.compile(r"(?<=^/v\d/models/).*?(/versions/[^/]*)?(?=(:\w+|/\w+)$)")


@dataclass(eq=False)
class _Traced:
    """An open request that is being recorded."""

    exchange: Exchange
    span: Span
    batches: list[Link] = field(default_factory=list)


class Traces:
    def __init__(self, sampling: Tracer, always: Tracer, scheme: str, *, is_rationed: bool) -> None:
        """`sampling` decides which requests to record. `always` records the other spans of those."""
        self._sampling = sampling
        self._always = always
        self._scheme = scheme
        self._cost_s = 1 / _REQUESTS_PER_S if is_rationed else 0.0
        self._spent_until = 0.0
        self._wall_offset_ns = 0
        self._header_names = [name.encode() for name in propagate.get_global_textmap().fields]
        # By id, and by label too: that is all that the parts of a request, as in a pipeline, have of it.
        self._open: dict[int | bytes, _Traced] = {}

    def begin(self, exchange: Exchange, caller: Writer) -> Callable[[Exchange, Ending], None] | None:
        if not _may_be_inference(exchange) or self._spent_until > exchange.arrived_at + _BURST_S:
            return None
        headers = exchange.headers
        carrier = {
            n.decode(): headers[n].decode("latin-1").strip() for n in self._header_names if n in headers
        }
        span = self._sampling.start_span(
            "POST",
            propagate.extract(carrier, Context()),
            SpanKind.SERVER,
            start_time=self._wall_ns(exchange.arrived_at),
        )
        if not span.is_recording():
            return None
        self._spent_until = max(self._spent_until, exchange.arrived_at) + self._cost_s
        span.set_attributes({"client.address": caller.peer, "unbatch.request_id": exchange.label.decode()})
        self._open[exchange.id] = self._open[exchange.label] = _Traced(exchange, span)
        return self._end

    def on_batch(self, running: RunningBatch, ended_at: float) -> None:
        if not self._open:
            return
        batch, find = running.batch, self._open.get
        found = dict.fromkeys([find(request.id) or find(request.header_id) for request in batch.requests])
        requests = [each for each in found if each and len(each.batches) < _MAX_BATCHES_PER_REQUEST]
        if not requests:
            return
        labels, start_ns, end_ns = (
            model_labels(batch.signature),
            self._wall_ns(running.started_at),
            self._wall_ns(ended_at),
        )
        attributes = _ours(labels) | {
            "unbatch.batch_size": batch.model_rows,
            "unbatch.requests": len(batch.requests),
        }
        links = [Link(each.span.get_span_context()) for each in requests]
        span = self._always.start_span(
            "batch", Context(), attributes=attributes, links=links, start_time=start_ns
        )
        span.end(end_ns)
        link = Link(span.get_span_context())
        for each in requests:
            each.batches.append(link)
            if each.exchange.model_labels != labels:  # a step of a pipeline
                self._add_child(each, labels["model"], running.started_at, ended_at, [link])

    def _end(self, exchange: Exchange, ending: Ending) -> None:
        traced = self._open.pop(exchange.id)
        if self._open.get(exchange.label) is traced:
            del self._open[exchange.label]
        span = traced.span
        span.set_attributes(_ours(exchange.model_labels or {}))
        if exchange.method == RPC:
            _describe_rpc(span, exchange, ending.status)
        else:
            self._describe_http(span, exchange, ending.status)
        if ending.status >= 500:
            span.set_attribute("error.type", str(ending.status))
            span.set_status(StatusCode.ERROR)
        for link in traced.batches:
            span.add_link(link.context)
        if timing := ending.timing:
            started_at = exchange.arrived_at + timing.queue_s
            self._add_child(traced, "queue", exchange.arrived_at, started_at, [])
            if timing.batch_size:
                span.set_attribute("unbatch.batch_size", timing.batch_size)
                self._add_child(traced, "compute", started_at, started_at + timing.compute_s, traced.batches)
        span.end(self._wall_ns(ending.ended_at))

    def _describe_http(self, span: Span, exchange: Exchange, status: int) -> None:
        path = printable_path(exchange)
        span.set_attributes(
            {
                "http.request.method": "POST",
                "http.response.status_code": status,
                "url.path": path,
                "url.scheme": self._scheme,
            }
        )
        if exchange.model_labels:  # or the path may be anything, and backends expect few names
            route = _MODEL_IN_PATH.sub(
                lambda found: "{model}/versions/{version}" if found[1] else "{model}", path, 1
            )
            span.set_attribute("http.route", route)
            span.update_name(f"POST {route}")

    def _add_child(
        self, parent: _Traced, name: str, started_at: float, ended_at: float, links: list[Link]
    ) -> None:
        context = set_span_in_context(parent.span, Context())
        span = self._always.start_span(name, context, links=links, start_time=self._wall_ns(started_at))
        span.end(self._wall_ns(ended_at))

    def _wall_ns(self, monotonic_s: float) -> int:
        """The offset is kept until the clock is set, so that a span ends exactly where the next begins."""
        offset_ns = time.time_ns() - time.monotonic_ns()
        if abs(offset_ns - self._wall_offset_ns) > _CLOCK_STEP_NS:
            self._wall_offset_ns = offset_ns
        return round(monotonic_s * 1e9) + self._wall_offset_ns


def _may_be_inference(exchange: Exchange) -> bool:
    return (
        exchange.url.endswith((b"Infer", b"Predict"))
        if exchange.method == RPC
        else exchange.method == b"POST"
    )


def _describe_rpc(span: Span, exchange: Exchange, status: int) -> None:
    from unbatch.api.grpc.methods import METHODS  # gRPC is an extra
    from unbatch.api.grpc.status import status_code

    method = exchange.url[1:].decode() if exchange.url in METHODS else "_OTHER"
    code = {200: "OK", HUNG_UP: "CANCELLED"}.get(status) or status_code(status).name
    span.set_attributes({"rpc.system.name": "grpc", "rpc.method": method, "rpc.status_code": code})
    span.update_name(method)


def _ours(labels: dict[str, str]) -> dict[str, str | int]:
    return {f"unbatch.{name}": value for name, value in labels.items()}
