"""Models that log, count and wait."""

import logging
import os
import sys
import time
import warnings
from pathlib import Path

import prometheus_client

import unbatch

logging.basicConfig(level=logging.DEBUG, format="its own format: %(message)s")
log = logging.getLogger("mine")
log.addHandler(logging.StreamHandler(sys.stdout))
log.info("Imported.")

words = prometheus_client.Counter("words", "Words heard.", ["model"])
lengths = prometheus_client.Histogram("word_length", "Their lengths.", buckets=[3])
prometheus_client.Gauge("unknown", "Not a number.").set(float("nan"))
prometheus_client.Gauge("unbatch_ready", "The server's own name.").set(7)


@unbatch.model(inputs={"text": "str"}, outputs={"size": "int64"}, check_independence=False)
def talkative(text):
    for each in text:
        words.labels(each).inc()
        lengths.observe(len(each))
        log.debug("Too fine.")
        log.info("Heard %s.", each)
        if each == "warn":
            warnings.warn("Careful.", stacklevel=1)
        if each == "fail":
            raise RuntimeError(each)
        if each == "crash":
            os._exit(1)
        while each.startswith("wait ") and not Path(each.removeprefix("wait ")).exists():
            time.sleep(0.005)
    return [len(each) for each in text]


@unbatch.model(inputs={"size": "int64"}, outputs={"twice": "int64"}, check_independence=False)
def double(size):
    return 2 * size


both = unbatch.pipeline(talkative, double, name="both")
