"""`map` converts rows that are in memory together, and must send just what it would have one by one."""

import random

import numpy as np
import pytest

from unbatch_client.errors import InvalidArgument
from unbatch_client.metadata import ModelMetadata
from unbatch_client.stacking import RowStacker

VALUES = [
    *(1, 2.0, 0.1, True, 2**60 + 1, 1e300, float("nan"), None, "a", "é", b"\xff"),
    *(np.float32(0.1), np.int8(3)),
    *([1, 2], (0.5, 2), [[1, 2]], [1], ["a", "b"], ["a"], [], [1, None], {"b": 1}),
    *(np.array([1, 2]), np.float32([0.1, 2]), np.array(["a", "b"]), np.ma.array([1, 2], mask=[0, 1])),
]  # fmt: skip


def model_of(specs):
    inputs = [
        {"name": name, "shape": [-1], "parameters": {"spec": spec, "optional": name == "z"}}
        for name, spec in specs.items()
    ]
    return ModelMetadata.from_json({"name": "m", "inputs": inputs})


def ready_stacker(model, max_bytes=2**20):
    stacker = RowStacker(model, 3, max_bytes)
    stacker._last_was_full = True
    return stacker


def sent(stacker):
    (pack,) = stacker.finished
    arrays = pack.model.arrays(pack.inputs)
    return {name: (array.shape, repr(array.tolist())) for name, array in arrays.items()}


@pytest.mark.parametrize(
    "spec", ["float32", "int64", "float32[1]", "float32[2]", "int8[n]", "float32[2,batch]", "str", "bytes[n]"]
)
@pytest.mark.parametrize("is_named", [False, True])
def test_rows_that_are_converted_together_are_sent_as_they_would_be_one_by_one(spec, is_named):
    model, rng, taken = model_of({"x": spec, "z": "float32"}), random.Random(0), 0
    for _ in range(600):
        rows = rng.choices(rng.sample(VALUES, rng.choice([1, 2])), k=3)
        if is_named:
            rows = [{"x": row, **rng.choice([{"z": 1.5}] * 8 + [{"z": None}, {}])} for row in rows]
        together, apart = ready_stacker(model), ready_stacker(model)
        if together.add_pack(rows):
            taken += 1
            for row in rows:
                apart.add(row)
            assert sent(together) == sent(apart), rows
    assert taken > 10


def test_rows_are_converted_together_only_after_a_full_pack_and_within_its_bytes():
    stacker = RowStacker(model_of({"x": "str"}), 2, max_bytes=10)
    assert not stacker.add_pack(["a", "b"])
    stacker.add("a"), stacker.add("b")

    assert not stacker.add_pack(["c", "too long by far"])
    assert stacker.add_pack(["c", "d"])
    with pytest.raises(InvalidArgument, match="Row 4: "):
        stacker.add(1)
