"""The series that each worker has: its memory and processor time, and its model's own metrics."""

import asyncio
import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from unbatch.workers.model_worker import ModelWorker
from unbatch.workers.side_channel import MetricFamily
from unbatch.workers.usage import usage_of

log = logging.getLogger("unbatch")


def usage_metrics(workers: Sequence[ModelWorker]) -> Iterator[Metric]:
    memory = GaugeMetricFamily("unbatch_worker_resident_memory_bytes", "A worker's memory.")
    cpu = CounterMetricFamily("unbatch_worker_cpu_seconds", "A worker's processor time.")
    for worker in workers:
        if usage := usage_of(worker.pid):
            memory.add_sample(memory.name, worker.monitor.labels, usage.resident_bytes)
            cpu.add_sample(f"{cpu.name}_total", worker.monitor.labels, usage.cpu_s)
    yield from (memory, cpu)


async def own_metrics(workers: Sequence[ModelWorker], servers_own: Iterable[Metric]) -> list[Metric]:
    """One family for each name, however many models use it, or Prometheus would refuse the whole page."""
    merged: dict[tuple[str, str], Metric] = {}
    owners = {name: ("", "") for each in servers_own for name in _names(each)}
    collected = await asyncio.gather(*(worker.monitor.own_metrics() for worker in workers))
    for worker, families in zip(workers, collected, strict=True):
        for family in families:
            key, names = (family.name, family.type), _names(family)
            if any(owners.get(name, key) != key for name in names):
                _warn_once(worker.monitor.labels["model"], family.name)
                continue
            owners |= dict.fromkeys(names, key)
            metric = merged.setdefault(key, Metric(family.name, family.description, family.type))
            for name, labels, value in family.samples:
                metric.add_sample(name, _with_ours(labels, worker.monitor.labels), float(value))
    return list(merged.values())


def _names(family: Metric | MetricFamily) -> set[str]:
    return {family.name, *(sample[0] for sample in family.samples)}


def _with_ours(own: dict[str, str], ours: dict[str, str]) -> dict[str, str]:
    """A label that clashes is renamed in Prometheus's way."""
    return {f"exported_{name}" if name in ours else name: value for name, value in own.items()} | ours


@cache
def _warn_once(model_name: str, metric_name: str) -> None:
    log.warning("Model %r has a metric %r, which is left out: another has its name.", model_name, metric_name)
