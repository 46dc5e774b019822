"""/metrics. Requests only add to plain numbers (engine/stats.py), which a scrape turns into series.

The only labels are a served model's name, version and worker, and fixed words, so callers can't add series.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Annotated

from fastapi import APIRouter, Header, Request, Response
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from unbatch.api.routes.dependencies import Service, TheService
from unbatch.api.routes.worker_metrics import own_metrics, usage_metrics
from unbatch.core.log_relay import dropped_lines
from unbatch.engine.loading.repository import Repository, Served
from unbatch.engine.served import ServedModel
from unbatch.engine.stats import Histogram, Stats
from unbatch.workers.model_worker import ModelWorker
from unbatch.workers.monitor import model_labels

_OUTCOMES = {
    200: "ok",
    400: "invalid",
    413: "too_large",
    500: "model_error",
    503: "unavailable",
    504: "deadline_exceeded",
}
_REFUSAL_STATUSES = (400, 401, 403, 408, 413, 431, 503)

router = APIRouter(tags=["Monitoring"])


@router.get("/metrics", response_class=Response)
async def metrics(
    request: Request, service: TheService, accept: Annotated[str, Header(include_in_schema=False)] = ""
) -> Response:
    """Prometheus metrics."""
    encode, content_type = choose_encoder(accept)
    families = list(request.app.state.metrics.collect())
    families += await own_metrics(_workers_of(service), families)
    return Response(encode(_Collected(families)), media_type=content_type)


def create_registry(service: Service) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_ServerCollector(service))
    ProcessCollector(registry=registry)
    return registry


@dataclass
class _Collected(Collector):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


class _ServerCollector(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service
        self._reported_busy_s: dict[str, float] = {}

    def collect(self) -> Iterator[Metric]:
        service, loaded = self._service, self._service.repository.loaded.values()
        yield self._requests()
        yield from _of_requests(_Series(loaded))
        yield from self._of_workers(_Series(model for model in loaded if isinstance(model, ServedModel)))
        yield from _of_streams(_Series(model for model in loaded if model.signature.streams))
        stateful = _Series(model for model in loaded if model.signature.state)
        yield stateful.gauge(
            "open_sequences", "Sequences whose state is kept.", lambda m: m.status.open_sequences
        )
        yield from _of_caches(_Series(model for model in loaded if model.settings.cache_bytes))
        yield from usage_metrics(_workers_of(service))
        yield from _of_versions(service.repository)
        yield self._refusals()
        yield CounterMetricFamily("unbatch_dropped_log_lines", "Output that nobody read.", dropped_lines())
        yield GaugeMetricFamily("unbatch_ready", "1 if the readiness probe passes.", service.is_ready)
        yield GaugeMetricFamily(
            "unbatch_buffered_bytes",
            "Large bodies and unsent replies held.",
            service.site.budget.buffered_bytes,
        )

    def _of_workers(self, series: "_Series") -> Iterator[Metric]:
        """A pipeline has none of these, as its batches and workers are its steps'."""
        counter, gauge, histogram = series.counter, series.gauge, series.histogram
        yield histogram("compute_duration_seconds", "The model's time, per batch.", lambda s: s.compute_s)
        yield histogram("batch_size_rows", "Callers' rows, per batch.", lambda s: s.batch_rows)
        yield gauge("max_batch_size_rows", "The limit on a batch's rows.", lambda m: m.settings.max_rows)
        yield counter("computed_elements", "Elements computed, padding included.", lambda m: m.stats.elements)
        yield counter("padding_elements", "Padding and filler computed.", lambda m: m.stats.padding_elements)
        yield counter("worker_busy_seconds", "Time in batches, summed over workers.", self._busy_s)
        yield gauge("workers", "Workers that the model should have.", lambda m: m.settings.workers)
        yield gauge("workers_ready", "Workers loaded and warmed up.", lambda m: m.status.ready_workers)
        yield counter("worker_restarts", "Workers that died or hung.", lambda m: m.stats.worker_restarts)
        yield gauge("unbatched", "1 if requests run alone.", lambda m: m.status.unbatched_reason is not None)
        yield gauge("dependent", "1 if the model was found to mix rows.", lambda m: m.status.is_dependent)
        yield counter("checking_seconds", "Time in running live rows again.", lambda m: m.stats.checking_s)

    def _requests(self) -> Metric:
        family = CounterMetricFamily("unbatch_requests", "Requests that ended.")
        for model in self._service.repository.loaded.values():
            # Every outcome is there from the start, or rate() would miss its first occurrence.
            counts = dict.fromkeys(_OUTCOMES.values(), 0) | {"hung_up": model.stats.hang_ups}
            for status, count in model.stats.replies_by_status.items():
                counts[_OUTCOMES.get(status, "model_error")] += count
            for outcome, count in counts.items():
                family.add_sample(
                    "unbatch_requests_total", model_labels(model.signature) | {"outcome": outcome}, count
                )
        return family

    def _refusals(self) -> Metric:
        text = "Requests refused before their model was known."
        family = CounterMetricFamily("unbatch_http_refusals", text, labels=["status"])
        counts = self._service.site.refusals_by_status
        for status in sorted({*_REFUSAL_STATUSES, *counts}):
            family.add_metric([str(status)], counts[status])
        return family

    def _busy_s(self, model: Served) -> float:
        name, busy_s = model.signature.address, model.status.busy_s
        # A reload hides the old version's batches until they end, and a dip would read as a reset.
        self._reported_busy_s[name] = max(busy_s, self._reported_busy_s.get(name, 0.0))
        return self._reported_busy_s[name]


class _Series:
    """Makes metrics that have a series for each of these models."""

    def __init__(self, models: Iterable[Served]) -> None:
        self._models = [(model, model_labels(model.signature)) for model in models]

    def counter(self, name: str, text: str, read: Callable[[Served], float]) -> Metric:
        return self._by_model(CounterMetricFamily(f"unbatch_{name}", text), "_total", read)

    def gauge(self, name: str, text: str, read: Callable[[Served], float]) -> Metric:
        return self._by_model(GaugeMetricFamily(f"unbatch_{name}", text), "", read)

    def _by_model(self, family: Metric, suffix: str, read: Callable[[Served], float]) -> Metric:
        for model, labels in self._models:
            family.add_sample(family.name + suffix, labels, read(model))
        return family

    def histogram(self, name: str, text: str, read: Callable[[Stats], Histogram]) -> Metric:
        family = HistogramMetricFamily(f"unbatch_{name}", text, labels=["model", "version"])
        for model, labels in self._models:
            histogram = read(model.stats)
            bounds = [*map(floatToGoString, histogram.bounds), "+Inf"]
            buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
            family.add_metric(list(labels.values()), buckets, histogram.total)
        return family


def _workers_of(service: Service) -> list[ModelWorker]:
    models = service.repository.loaded.values()
    return [worker for model in models if isinstance(model, ServedModel) for worker in model.workers.ready]


def _of_versions(repository: Repository) -> Iterator[Metric]:
    def share(model: Served) -> float:
        return repository.traffic_of(model.signature.name).get(model.signature.address, 0.0)

    versions = _Series(model for model in repository.served if model.signature.is_versioned)
    yield versions.gauge("traffic_share", "Its fraction of the requests that name no version.", share)
    last = repository.last_reload
    has_failed = repository.failures or (last and last.failures)  # the first, of a reload that isn't over
    yield GaugeMetricFamily(
        "unbatch_last_reload_successful", "0 if any model failed to reload.", not has_failed
    )
    yield GaugeMetricFamily(
        "unbatch_last_reload_timestamp_seconds", "When the last reload ended.", last.ended_at if last else 0
    )


def _of_caches(series: _Series) -> Iterator[Metric]:
    yield series.counter("cache_hits", "Requests that needed no computing.", lambda m: m.stats.cache_hits)
    yield series.counter("cache_misses", "Requests that the cache lacked.", lambda m: m.stats.cache_misses)
    yield series.gauge("cached_bytes", "What the cache holds.", lambda m: m.stats.cached_bytes)


def _of_streams(series: _Series) -> Iterator[Metric]:
    histogram = series.histogram
    yield series.counter("chunks", "Chunks that streams gave.", lambda m: m.stats.batch_rows.total)
    yield histogram("first_chunk_seconds", "Arrival to first chunk, per stream.", lambda s: s.first_chunk_s)
    yield histogram("chunk_gap_seconds", "From each chunk of a stream to its next.", lambda s: s.chunk_gap_s)


def _of_requests(series: _Series) -> Iterator[Metric]:
    gauge, histogram = series.gauge, series.histogram
    yield histogram("request_duration_seconds", "Arrival to reply, per success.", lambda s: s.latency_s)
    yield histogram("queue_duration_seconds", "Arrival to first batch, per success.", lambda s: s.queue_s)
    yield gauge("queued_rows", "Rows waiting for a batch.", lambda m: m.status.queued_rows)
    yield gauge("queued_bytes", "Bytes waiting for a batch.", lambda m: m.status.queued_bytes)
    yield gauge("max_queued_rows", "The limit on queued rows.", lambda m: m.settings.max_queued_rows)
    yield gauge("max_queued_bytes", "The limit on queued bytes.", lambda m: m.settings.max_queued_bytes)
