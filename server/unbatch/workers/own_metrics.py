"""In a worker: gives the server the metrics that the model keeps with prometheus-client."""

import logging
import os

from unbatch.workers.side_channel import CollectMetrics, MetricFamily, Metrics, WorkerEnd

_LIBRARYS_OWN = ("process_", "python_gc_", "python_info")


class MetricsOffer:
    """On sys.meta_path, it finds no module. It only waits for the model to import prometheus-client."""

    def __init__(self, server: WorkerEnd) -> None:
        self._server = server
        self._pid = os.getpid()
        server.handlers[CollectMetrics] = self._collect

    def find_spec(self, name: str, *_: object) -> None:
        if name == "prometheus_client" and os.getpid() == self._pid:
            self._server.listen()
            self._server.send(Metrics([]))

    def _collect(self, _: CollectMetrics) -> None:
        """It runs in a thread, so a scrape neither waits for a batch nor holds one up."""
        try:
            self._server.send(Metrics(_families()))
        except Exception:
            logging.exception("The model's own metrics could not be collected.")
            self._server.send(Metrics([]))


def _families() -> list[MetricFamily]:
    from prometheus_client import REGISTRY

    return [
        MetricFamily(
            family.name,
            family.documentation,
            family.type,
            [
                (each.name, {key: str(value) for key, value in each.labels.items()}, repr(float(each.value)))
                for each in family.samples
                if each.name != f"{family.name}_created"  # the server's own metrics have none either
            ],
        )
        for family in REGISTRY.collect()
        if not family.name.startswith(_LIBRARYS_OWN)
    ]
