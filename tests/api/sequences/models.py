import numpy as np

import unbatch


@unbatch.model(
    inputs={"x": "float32[n]"},
    outputs={"y": "float32", "count": "int64"},
    state={"sums": "float32[2,batch]", "count": "int64"},
    defaults={"count": 100},
    pad={"x": 0},
)
def running(x, sums, count, *, scale: float = 1.0):
    if (x == -13).any():
        raise unbatch.InvalidArgument("Unlucky.")
    sums = sums + np.stack([x.sum(axis=1), -2 * x.sum(axis=1)])
    return {"y": -scale * sums.sum(axis=0), "sums": sums, "count": count + 1}


@unbatch.model(inputs={"x": "float32"}, outputs={"y": "float32"}, state={"total": "float32"})
def leaky(x, total):
    """Only its state mixes rows."""
    return {"y": x + total, "total": x + total.mean()}
