"""Sets up OpenTelemetry from the standard OTEL_* variables, and leaves the global provider alone."""

import asyncio
import contextlib
import os
import threading
from collections.abc import AsyncIterator
from importlib.metadata import entry_points, version

from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, ParentBased

from unbatch.api.observing.traces import Traces
from unbatch.engine.running import batch_watchers

_OTLP_EXPORTERS = {"grpc": "otlp_proto_grpc", "http/protobuf": "otlp_proto_http"}
_LAST_EXPORT_S = 2


@contextlib.asynccontextmanager
async def tracing(scheme: str) -> AsyncIterator[Traces]:
    """Raises ValueError if a variable can't be followed."""
    resource = Resource.create()
    if str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
        resource = resource.merge(Resource({SERVICE_NAME: "unbatch"}))
    # A batch has a trace of its own, which must be kept whenever one of its requests' is.
    sampling, always = (
        TracerProvider(sampler, resource, shutdown_on_exit=False) for sampler in (None, ALWAYS_ON)
    )
    for name in (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp").split(","):
        processor = BatchSpanProcessor(_exporter(name.strip().lower()))
        sampling.add_span_processor(processor)
        always.add_span_processor(processor)
    traces = Traces(
        sampling.get_tracer("unbatch", version("unbatch")),
        always.get_tracer("unbatch", version("unbatch")),
        scheme,
        is_rationed=isinstance(sampling.sampler, ParentBased),
    )
    batch_watchers.append(traces.on_batch)
    try:
        yield traces
    finally:
        batch_watchers.remove(traces.on_batch)
        # A collector that is down must not hold up the exit.
        last_export = threading.Thread(target=sampling.shutdown, daemon=True)
        last_export.start()
        await asyncio.to_thread(last_export.join, _LAST_EXPORT_S)


def _exporter(name: str) -> SpanExporter:
    if name == "otlp":
        protocol = (
            os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
            or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
            or "http/protobuf"
        )
        if not (name := _OTLP_EXPORTERS.get(protocol.strip().lower(), "")):
            raise ValueError(f"The OTLP protocol is {protocol!r}, but must be grpc or http/protobuf.")
    installed = entry_points(group="opentelemetry_traces_exporter")
    if name not in installed.names:
        raise ValueError(f"There is no exporter {name!r}. Installed: {', '.join(sorted(installed.names))}.")
    exporter: SpanExporter = installed[name].load()()
    return exporter
