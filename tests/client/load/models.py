"""Models for the load tester to measure, some of them faulty on purpose."""

import time

import numpy as np

import unbatch

VECTORS = {"inputs": {"x": "float32[4]"}, "outputs": {"y": "float32[4]"}}


@unbatch.model(**VECTORS, max_batch_size=4, check_independence=False)
class Faulty:
    """Sound, until a request's parameters ask for a fault."""

    def __init__(self):
        self.stalled_calls = 0

    def __call__(self, x, *, sleep_s: float = 0.0, fault: str = ""):
        time.sleep(sleep_s)
        if fault == "stall":
            self.stalled_calls += 1
            time.sleep(3 if self.stalled_calls == 5 else 0)
        if fault == "reject" and (x[:, 0] > 0.8).any():
            raise unbatch.InvalidArgument("too big \x1b[2J<script>alert(1)</script>")
        if fault == "swap":
            return x[::-1] * 2
        if fault == "round":
            return x * 2 * (1 + 1e-6 * len(x))
        if fault == "noise":
            return np.random.default_rng().random(x.shape)
        return x * (0 if fault == "constant" else 2)


@unbatch.model(
    inputs={"ids": "int64[seq]", "mask": "bool[seq]", "text": "str", "weight": "float32"},
    outputs={"score": "float32", "echo": "str"},
    pad={"ids": 0, "mask": False},
    defaults={"weight": 1.0},
)
def mixed(ids, mask, text, weight):
    return {"score": (ids * mask).sum(axis=1) * weight, "echo": text}


@unbatch.model(
    inputs={"image": "bytes"},
    outputs={"size": "int64"},
    example={"image": b"\xff\xd8 a photo", "unit": 1},
    check_independence=False,
)
def photo(image, *, unit: int):
    if not all(each.startswith(b"\xff\xd8") for each in image):
        raise unbatch.InvalidArgument("That is no JPEG.")
    return [len(each) // unit for each in image]


@unbatch.model(inputs={"order": "json"}, outputs={"bill": "json"}, example={"order": {"prices": [1, 2]}})
def till(order):
    return [{"total": sum(each["prices"]) / 10} for each in order]
