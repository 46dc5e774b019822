"""Callers of the model in models.py, and what a server has counted of them."""

import contextlib
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from unbatch_client import Client
from unbatch_client.errors import UnbatchError


def double(client, length=3, timeout_micros=None, model="double", **parameters):
    """Calls the model, and checks that the answer is this call's own."""
    x = np.random.default_rng().random((1, length), np.float32)
    result = client.infer(model, {"x": x}, parameters=parameters, timeout_micros=timeout_micros)
    np.testing.assert_array_equal(result["y"], 2 * x)


@contextlib.contextmanager
def callers(url, lengths, sleep_s=0.02, model="double", **client_options):
    """One looping caller for each length of input. Yields a count of "ok" and of each error."""
    outcomes, lock, stop = Counter(), threading.Lock(), threading.Event()

    def call_until_stopped(length):
        with Client(url, **client_options) as client:
            while not stop.is_set():
                try:
                    double(client, length, model=model, sleep_s=sleep_s)
                    outcome = "ok"
                except UnbatchError as error:
                    outcome = repr(error)
                with lock:
                    outcomes[outcome] += 1

    with ThreadPoolExecutor(len(lengths)) as threads:
        loops = threads.map(call_until_stopped, lengths)
        try:
            yield outcomes
        finally:
            stop.set()
        list(loops)


def metric(server, name, **labels):
    """The sum of the server's series that have this name and these labels."""
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def is_computing(server):
    busy_s = metric(server, "unbatch_worker_busy_seconds_total")
    return metric(server, "unbatch_worker_busy_seconds_total") > busy_s
