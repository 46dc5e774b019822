"""Models whose `behaviour` parameter picks what they do, so that one worker serves many cases."""

import itertools

import numpy as np

import unbatch

WEIGHTS = np.random.default_rng(1).normal(size=(8, 8)).astype(np.float32)
random = np.random.default_rng(2)
calls = itertools.count()


def rounded(y, error):
    """As another kernel for each batch size might."""
    return y * (1 + error * np.random.default_rng(len(y)).uniform(-1, 1, y.shape))


def only_near(x, example=(1, 2, 3, 4, 5, 6, 7, 8)):
    if (x > example).any():
        raise unbatch.InvalidArgument("out of range")
    return x


def tie(x):
    """Which of two equal scores wins is up to rounding."""
    return np.full(len(x), int(len(x) > 1))


def positions(x):
    return np.arange(len(x))


FLOATS = {
    "matrix product": lambda x: np.tanh(x @ WEIGHTS / 10),
    "half precision inside": lambda x: rounded(x @ WEIGHTS, 4e-3),
    "bfloat16 inside, and deep": lambda x: rounded(x @ WEIGHTS, 0.08),
    "zero but for rounding": lambda x: np.full_like(x, 1e-7 * len(x)),
    "NaN of its own": lambda x: np.where(x > 4, np.nan, x),
    "writes to its input": lambda x: np.multiply(x, 2, out=x),
    "looks up after a tie": lambda x: x + 9 * (tie(x) * (x[:, 0] == 1))[:, None],
    "refuses some neighbours": lambda x: only_near(x) * 2,
    "noise": lambda x: x + random.normal(size=x.shape),
    "dropout": lambda x: x * (random.random(x.shape) > 0.1),
    "counts its calls": lambda x: x + next(calls) % 2 * 9,
    "subtracts the mean": lambda x: x - x.mean(axis=0),
    "standardises": lambda x: (x - x.mean(axis=0)) / x.std(axis=0),
    "scales by the maximum": lambda x: x / x.max(),
    "divides by the size": lambda x: x / len(x),
    "leaks a little": lambda x: x + 1e-3 * x.mean(axis=0),
    "leaks under a little noise": lambda x: x - x.mean(axis=0) + random.normal(0, 1e-3, x.shape),
    "leaks, and refuses some": lambda x: only_near(x) - x.mean(axis=0),
    "reverses the rows": lambda x: x[::-1],
    "refuses everything": lambda x: only_near(x, 0),
    "refuses batches": lambda x: x.reshape(1, 8),
}
LABELS = {
    "argmax": lambda x: (x @ WEIGHTS).argmax(axis=1),
    "a tie in every row": tie,
    "a tie that position decides": lambda x: positions(x) % 2,
    "coin flip": lambda x: random.integers(2, size=len(x)),
    "above the mean": lambda x: x.sum(axis=1) > x.sum(axis=1).mean() + 0.01,
    "batch size": lambda x: np.full(len(x), len(x)),
    "position": positions,
}
PADDED = {
    "masked mean": lambda ids, mask: (ids * mask).sum(axis=1) / mask.sum(axis=1),
    "unmasked mean": lambda ids, _: ids.mean(axis=1),
    "last position": lambda ids, _: ids[:, -1] + 0.0,
    "unmasked, of limited length": lambda ids, _: only_near(ids, 99 * (ids.shape[1] <= 6)).mean(axis=1),
}
RAGGED = {
    "elementwise": np.sqrt,
    "sums across rows": np.cumsum,
    "smooths across rows": lambda x: x + np.append(0, x[:-1]),
}
TEXTS = {
    "upper case": lambda texts: [text.upper() for text in texts],
    "pads to the longest": lambda texts: [text.ljust(max(map(len, texts))) for text in texts],
    "sorts and forgets": lambda texts: sorted(texts, key=len),
    "samples": lambda texts: [random.choice(text.split()) for text in texts],
}
ROW = {"x": np.arange(1, 9)}


@unbatch.model(inputs={"x": "float32[8]"}, outputs={"y": "float32[8]"}, example=ROW)
def floats(x, *, behaviour: str = "matrix product"):
    with np.errstate(all="ignore"):
        return FLOATS[behaviour](x)


@unbatch.model(inputs={"x": "float32[8]"}, outputs={"label": "int64"}, example=ROW)
def labels(x, *, behaviour: str = "argmax"):
    return LABELS[behaviour](x)


@unbatch.model(
    inputs={"ids": "int64[seq]", "mask": "int64[seq]"},
    outputs={"y": "float32"},
    pad={"ids": 0, "mask": 0},
    example={"ids": [7, 21, 3, 50, 12, 9], "mask": [1] * 6},
)
def padded(ids, mask, *, behaviour: str = "masked mean"):
    return PADDED[behaviour](ids, mask)


@unbatch.model(inputs={"x": "float32[seq]"}, outputs={"y": "float32[seq]"}, ragged="seq", example=ROW)
def ragged(x, *, behaviour: str = "elementwise"):
    return RAGGED[behaviour](x)


@unbatch.model(inputs={"text": "str"}, outputs={"reply": "str"}, example={"text": "How are you today?"})
def texts(text, *, behaviour: str = "upper case"):
    return TEXTS[behaviour](text)
