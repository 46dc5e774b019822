import numpy as np

import unbatch
from unbatch_client.wire.datatypes import DATATYPES

_EVERY_TYPE = {name: f"{name}[n]" for name in DATATYPES}


@unbatch.model(
    inputs=_EVERY_TYPE,
    outputs={f"same_{name}": spec for name, spec in _EVERY_TYPE.items()},
    defaults={name: "" if datatype.is_string else 0 for name, datatype in DATATYPES.items()},
)
def echo(**inputs):
    return {f"same_{name}": value for name, value in inputs.items()}


@unbatch.model(
    name="team/affine", inputs={"x": "float32[4]"}, outputs={"y": "float32[4]", "big": "float32[k]"}
)
def affine(x, *, scale: float = 2.0):
    return {"y": x * scale + 1, "big": [row[row > 100] for row in np.asarray(x)]}


# It waits a little, so that concurrent requests share batches however quick the machine is.
@unbatch.model(inputs={"x": "int64[n]"}, outputs={"y": "int64[n]"}, batch_timeout_micros=2000)
def negate(x):
    return -x
