"""The functions that every server serves. Most map a float32 batch `x` to a float32 batch `y`."""

import itertools
import json
import math
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Function = Callable[..., Any]  # takes the inputs in order, and gives one array or a dict of them

_DEVICE_BATCH_S = 0.005
_IMAGE = "[3,224,224]"
_FEATURES = ("age", "income", "debt", "tenure", "score")
_CUSTOMER = {"city": "str", "plan": "str", "age": "float32", "income": "float32", "visits": "int64"}
_EMBEDDING_SIZE = 32
WORDS = "the a of river engine quietly measured between seven gardens because translation"


@dataclass(frozen=True)
class Workload:
    inputs: dict[str, str]  # specs by name
    outputs: dict[str, str]
    build: Callable[[Any], Function]  # given numpy or cupy
    defaults: dict[str, Any] = field(default_factory=dict)
    pad: dict[str, int] | None = None


def _x_to_y(x_dims: str, y_dims: str, build: Callable[[Any], Function]) -> Workload:
    return Workload({"x": f"float32{x_dims}"}, {"y": f"float32{y_dims}"}, build)


def _affine(xp: Any) -> Function:
    return lambda x: x * 2 + 1


def _channel_means(xp: Any) -> Function:
    return lambda x: x.mean(axis=(-2, -1))


def _sleeper(xp: Any) -> Function:
    """Stands in for an accelerator. A row starts with the cost: ms per batch, then ms per row."""

    def sleep(x: Any) -> Any:
        time.sleep((float(x[0, 0]) + float(x[0, 1]) * len(x)) / 1000)
        return x * 2 + 1

    return sleep


def _device(xp: Any) -> Function:
    """Stands in for an accelerator that takes images, and the same time for any batch."""
    from prometheus_client import Counter  # which the peers lack

    counter, last_s = Counter("device_seconds", "Time spent in the model."), 0.0

    def wait(x: Any) -> Any:
        nonlocal last_s
        began_at = time.perf_counter()
        counter.inc(last_s)  # a call late, so that counting is part of the model's time
        corners = x[:, :, 0, 0].copy()
        time.sleep(_DEVICE_BATCH_S)
        last_s = time.perf_counter() - began_at
        return corners

    return wait


def _mlp(widths: tuple[int, ...], xp: Any) -> Function:
    random = np.random.default_rng(0)
    *hidden, last = (
        xp.asarray(random.standard_normal((inputs, outputs), np.float32) * math.sqrt(2 / inputs))
        for inputs, outputs in itertools.pairwise(widths)
    )

    def forward(x: Any) -> Any:
        for weights in hidden:
            x = xp.maximum(x @ weights, 0)
        return x @ last

    return forward


def _patch_mlp(hidden_widths: tuple[int, ...], xp: Any) -> Function:
    """Runs an MLP on each of an image's 196 patches of 16 by 16 pixels, and averages."""
    mlp = _mlp((768, *hidden_widths, 10), xp)

    def forward(x: Any) -> Any:
        patches = x.reshape(-1, 3, 14, 16, 14, 16).transpose(0, 2, 4, 1, 3, 5).reshape(-1, 768)
        return mlp(patches).reshape(len(x), 196, 10).mean(axis=1)

    return forward


def _digits(xp: Any) -> Function:
    """The built-in model's network and weights, which a peer can't import. Its pixels run from 0 to 1."""
    weights = dict(np.load(Path(__file__).parents[2] / "server" / "unbatch" / "demo" / "digits.npz"))

    def classify(pixels: Any) -> dict[str, Any]:
        hidden = np.maximum(pixels @ weights["hidden"] + weights["hidden_bias"], 0)
        logits = hidden @ weights["output"] + weights["output_bias"]
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return {"label": logits.argmax(axis=1), "probabilities": odds / odds.sum(axis=1, keepdims=True)}

    return classify


def _logistic(xp: Any) -> Function:
    def risk(age: Any, income: Any, debt: Any, tenure: Any, score: Any) -> Any:
        return 1 / (1 + np.exp(0.5 * age + 2 * income - 3 * debt + tenure - 1.5 * score))

    return risk


def _letter_shares(xp: Any) -> Function:
    """A cheap embedding: the share of a text's letters that falls in each bucket."""

    def embed(texts: Any) -> Any:
        lengths = np.array([len(text) for text in texts])
        buckets = np.frombuffer("".join(texts).encode("ascii", "replace"), np.uint8) % _EMBEDDING_SIZE
        row_starts = np.repeat(np.arange(len(texts)) * _EMBEDDING_SIZE, lengths)
        counts = np.bincount(row_starts + buckets, minlength=len(texts) * _EMBEDDING_SIZE)
        return (counts.reshape(len(texts), -1) / np.maximum(lengths, 1)[:, None]).astype(np.float32)

    return embed


def _spending(xp: Any) -> Function:
    def predict(city: Any, plan: Any, age: Any, income: Any, visits: Any) -> Any:
        return (age + income / 1000 + visits + list(map(len, city)) + list(map(len, plan))).astype(np.float32)

    return predict


def _checksums(xp: Any) -> Function:
    return lambda files: np.array([zlib.crc32(each) % 1000 for each in files])


def _mentions(xp: Any) -> Function:
    def score(queries: Any, documents: Any) -> Any:
        pairs = zip(queries, documents, strict=True)
        return np.array([document.count(query[:3]) / len(document) for query, document in pairs], np.float32)

    return score


def _order_totals(xp: Any) -> Function:
    def total(order: Any) -> Any:
        return {"id": order["id"], "cents": sum(item["cents"] * item["count"] for item in order["items"])}

    return lambda orders: list(map(total, orders))


def _row_sums(xp: Any) -> Function:
    return lambda x: x.sum(axis=1)


WORKLOADS = {
    "tiny": _x_to_y("[16]", "[16]", _affine),
    "mlp": _x_to_y("[784]", "[10]", partial(_mlp, (784, 1024, 1024, 10))),
    "image": _x_to_y(_IMAGE, "[3]", _channel_means),
    "device": _x_to_y(_IMAGE, "[3]", _device),
    "sleep": _x_to_y("[2]", "[2]", _sleeper),
    "deep": _x_to_y("[1024]", "[10]", partial(_mlp, (1024, *[4096] * 7, 10))),
    "deep-small": _x_to_y("[1024]", "[10]", partial(_mlp, (1024, *[1024] * 7, 10))),
    "patches": _x_to_y(_IMAGE, "[10]", partial(_patch_mlp, (4096,) * 7)),
    "patches-small": _x_to_y(_IMAGE, "[10]", partial(_patch_mlp, (256,) * 7)),
    "digits": Workload({"x": "float32[64]"}, {"label": "int64", "probabilities": "float32[10]"}, _digits),
    "scalars": Workload(dict.fromkeys(_FEATURES, "float32"), {"risk": "float32"}, _logistic),
    "text": Workload({"x": "str"}, {"embedding": f"float32[{_EMBEDDING_SIZE}]"}, _letter_shares),
    "customers": Workload(_CUSTOMER, {"y": "float32"}, _spending, defaults={"income": 0}),
    "files": Workload({"x": "bytes"}, {"y": "int64"}, _checksums),
    "pairs": Workload({"query": "str", "document": "str"}, {"y": "float32"}, _mentions),
    "orders": Workload({"x": "json"}, {"y": "json"}, _order_totals),
    "tokens": Workload({"x": "int64[length]"}, {"y": "int64"}, _row_sums, pad={"x": 0}),
}


def row_shape(spec: str) -> list[int]:
    return json.loads(spec[spec.index("[") :])


def random_rows(workload: str, rows: int, seed: Any = 1) -> Any:
    """An array of rows. Where the workload has several inputs, each row is a record."""
    random, inputs = np.random.default_rng(seed), WORKLOADS[workload].inputs
    if len(inputs) > 1:
        return random.random(rows * len(inputs), np.float32).view([(name, np.float32) for name in inputs])
    if inputs["x"] == "str":
        words = np.array(WORDS.split())
        return np.array([" ".join(random.choice(words, random.integers(8, 24))) for _ in range(rows)], object)
    return random.random((rows, *row_shape(inputs["x"])), np.float32)


def endless_rows(workload: str, rows: int = 1) -> Iterator[Any]:
    """Arrays of so many rows, no two alike."""
    random = np.random.default_rng(2)
    while True:
        yield random_rows(workload, rows, random)


def named_inputs(rows: Any) -> dict[str, Any]:
    return {name: rows[name] for name in rows.dtype.names} if rows.dtype.names else {"x": rows}


def host_function(workload: str, backend: str) -> Function:
    """The workload from NumPy arrays to NumPy arrays, with the transfers that a GPU needs."""
    if backend == "numpy":
        return WORKLOADS[workload].build(np)
    import cupy

    on_device = WORKLOADS[workload].build(cupy)
    return lambda x: on_device(cupy.asarray(x)).get()
