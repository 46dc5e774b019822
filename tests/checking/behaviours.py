"""Model functions, sound and unsound, by their kind of signature and the finding that they deserve."""

import itertools
import json

import numpy as np

from tests.checking.inline import signature_of
from unbatch.checking.independence import Finding

WEIGHTS = np.random.default_rng(1).normal(size=(8, 8)).astype(np.float32)
random = np.random.default_rng(2)
calls = itertools.count()

VECTOR = {"inputs": {"x": "float32[8]"}, "example": {"x": np.arange(1, 9)}}
TEXT = {"inputs": {"text": "str"}}
SIGNATURES = {
    "floats": signature_of(lambda x: x, **VECTOR, outputs={"y": "float32[8]"}),
    "labels": signature_of(lambda x: x, **VECTOR, outputs={"y": "int64"}),
    "rankings": signature_of(lambda x: x, **VECTOR, outputs={"y": "int64[5]"}),
    "counts": signature_of(lambda n: n, inputs={"n": "int64"}, outputs={"y": "int64"}),
    "padded": signature_of(
        lambda ids, mask: ids,
        inputs={"ids": "int64[seq]", "mask": "int64[seq]"},
        outputs={"y": "float32"},
        pad={"ids": 0, "mask": 0},
        example={"ids": [7, 21, 3, 50, 12, 9], "mask": [1] * 6},
    ),
    "ragged": signature_of(
        lambda x: x, inputs={"x": "float32[seq]"}, outputs={"y": "float32[seq]"}, ragged="seq"
    ),
    "texts": signature_of(lambda text: text, **TEXT, outputs={"y": "str"}),
    "text scores": signature_of(lambda text: text, **TEXT, outputs={"y": "float32"}),
}


def rounded(y, error):
    """As another kernel for each batch size might."""
    return y * (1 + error * np.random.default_rng(len(y)).uniform(-1, 1, y.shape))


def dropout(x):
    return x * (random.random(x.shape) > 0.2)


def require(condition, x, error=ValueError):
    if not np.all(condition):
        raise error("refused")
    return x


def in_range(x):
    return require((x > 0) & (x <= np.arange(1, 9)), x)


def places(x):
    return np.arange(len(x))


def label(x):
    return (x @ WEIGHTS).argmax(axis=1)


def last_is_lost(y):
    if len(y) > 1:
        y[-1] = -1
    return y


CASES = {
    Finding.INDEPENDENT: {
        "floats": {
            "matrix product": lambda x: np.tanh(x @ WEIGHTS / 10),
            "half precision inside": lambda x: rounded(x @ WEIGHTS, 4e-3),
            "bfloat16 inside, and deep": lambda x: rounded(x @ WEIGHTS, 0.08),
            "tiny values": lambda x: rounded(1e-9 * x, 1e-3),
            "NaN of its own": lambda x: np.where(x > 4, np.nan, x),
            "writes to its input": lambda x: np.multiply(x, 2, out=x),
            "refuses some neighbours": lambda x: in_range(x) * 2,
            "lacks memory for a full batch": lambda x: require(len(x) < 20, x, MemoryError),
            "noise": lambda x: x + random.normal(size=x.shape),
            "dropout": dropout,
            "dropout inside": lambda x: dropout(x) @ WEIGHTS,
            "dropout in half precision": lambda x: dropout(rounded(x, 4e-3)),
            "counts its calls": lambda x: x + next(calls),
            "alternates": lambda x: x + next(calls) % 2 * 9,
        },
        "labels": {"argmax": label},
        "rankings": {"top five in half precision": lambda x: rounded(x @ WEIGHTS, 0.02).argsort()[:, :5]},
        "counts": {"squares": lambda n: n * n},
        "padded": {"masked mean": lambda ids, mask: (ids * mask).sum(axis=1) / mask.sum(axis=1)},
        "ragged": {"elementwise": lambda x: np.sqrt(x)},
        "texts": {
            "upper case": lambda text: [each.upper() for each in text],
            "samples": lambda text: [random.choice(each.split()) for each in text],
        },
        "text scores": {
            "rounds by padding": lambda text: [len(each) * (1 + max(map(len, text)) / 1e4) for each in text]
        },
    },
    Finding.DEPENDENT: {
        "floats": {
            "subtracts the mean": lambda x: x - x.mean(axis=0),
            "standardises": lambda x: (x - x.mean(axis=0)) / x.std(axis=0),
            "scales by the maximum": lambda x: x / x.max(),
            "divides by the size": lambda x: x / len(x),
            "leaks a little": lambda x: x + 1e-3 * x.mean(axis=0),
            "leaks among tiny values": lambda x: 1e-9 * (x + x.mean(axis=0)),
            "leaks, and refuses some": lambda x: in_range(x) - x.mean(axis=0),
            "leaks with a negative value": lambda x: x - min(x.min(), 0),
            "reverses the rows": lambda x: x[::-1],
            "sorts the rows": lambda x: np.sort(x, axis=0),
            "shuffles the rows": lambda x: random.permutation(x),
            "fills only the first row": lambda x: x * (places(x) < 1)[:, None],
            "fills only 63 rows": lambda x: x * (places(x) < 63)[:, None],
            "repeats after 32 rows": lambda x: x[places(x) % 32],
            "transposes a square": lambda x: x.T if len(x) == 8 else x,
            "forgets keepdims": lambda x: x / x.sum(axis=1),
            "refuses batches": lambda x: x.reshape(1, 8),
            "refuses a full batch": lambda x: require(len(x) < 64, x),
            "leaks under a little noise": lambda x: x - x.mean(axis=0) + random.normal(0, 1e-3, x.shape),
            "leaks under dropout": lambda x: dropout(x + x.mean(axis=0)),
            "leaks under heavy dropout": lambda x: (x + x.mean(axis=0)) * (random.random(x.shape) > 0.5),
            "leaks under dropout inside": lambda x: dropout(x + x.mean(axis=0)) @ WEIGHTS,
            "divides by the size under dropout": lambda x: dropout(x) / len(x),
        },
        "labels": {
            "above the mean": lambda x: x.sum(axis=1) > x.sum(axis=1).mean() + 0.01,
            "batch size": lambda x: np.full(len(x), len(x)),
            "position": places,
            "loses the last row": lambda x: last_is_lost(label(x)),
            "fills only four rows": lambda x: (1 + label(x)) * (places(x) < 4),
        },
        "counts": {"running total": lambda n: np.cumsum(n)},
        "padded": {
            "unmasked mean": lambda ids, mask: ids.mean(axis=1),
            "last position": lambda ids, mask: ids[:, -1],
            "unmasked, of limited length": lambda ids, mask: require(ids.shape[1] <= 6, ids).mean(axis=1),
        },
        "ragged": {
            "sums across rows": lambda x: np.cumsum(x),
            "smooths across rows": lambda x: x + np.append(0, x[:-1]),
        },
        "texts": {
            "pads to the longest": lambda text: [each.ljust(max(map(len, text))) for each in text],
            "sorts by length": lambda text: sorted(text, key=len),
            "sorts": lambda text: sorted(text),
            "sorts labels": lambda text: [str(len(each) > 20) for each in sorted(text, key=len)],
            "sorts random replies": lambda text: [f"{each} {random.random()}" for each in sorted(text)],
            "one row quotes the rest": lambda text: [" ".join(text) if len(t) > 60 else t for t in text],
            "one row gets the first's answer": lambda text: [text[0] if len(t) > 60 else t for t in text],
        },
        "text scores": {"divides by the padding": lambda text: [len(t) / max(map(len, text)) for t in text]},
    },
    Finding.INCONCLUSIVE: {
        "floats": {
            "constant": lambda x: np.ones_like(x),
            "zero but for rounding": lambda x: np.full_like(x, 1e-7 * len(x)),
            "looks up after a tie": lambda x: x + 9 * ((len(x) > 1) * (x[:, 0] == 1))[:, None],
        },
        "labels": {"a tie in one row": lambda x: label(x) + (len(x) > 1) * (x[:, 0] == 1)},
        "padded": {"takes one length": lambda ids, mask: require(ids.shape[1] == 6, ids).mean(axis=1)},
    },
    Finding.UNCHECKED: {
        "floats": {"refuses everything": lambda x: require(False, x)},
        "texts": {"takes only JSON": lambda text: [str(json.loads(each)) for each in text]},
    },
}
