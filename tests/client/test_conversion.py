"""Python's numbers and NumPy's arrays take different ways through `convert`, and must come out alike."""

import math

import numpy as np
import pytest

from unbatch_client.wire.datatypes import DATATYPES
from unbatch_client.wire.values import convert

EDGES = [0, -1, 256, 65519, 65520, 2**53 + 1, 0.1, 2.0, 1e-50, 3.4028235e38, 3.4028236e38, math.inf, math.nan]


def outcome(value, datatype):
    try:
        array = convert(value, datatype)
    except ValueError as error:
        return str(error)
    return array.dtype, array.shape, array.tobytes(), array.flags.writeable


@pytest.mark.parametrize("name", [name for name, datatype in DATATYPES.items() if datatype.struct_code])
def test_numbers_fit_or_are_refused_alike_in_any_container(name):
    for number in EDGES:
        for value in (number, [[number, number], (number, number)]):
            forms = [value, np.array(value), np.array(value, object)]
            outcomes = [outcome(form, DATATYPES[name]) for form in forms]

            assert len({"refused" if isinstance(each, str) else each for each in outcomes}) == 1, value


@pytest.mark.parametrize(("value", "name"), [(1e39, "float32"), (65520.0, "float16"), (100_000, "float16")])
def test_one_overflow_among_many_values_is_refused(value, name):
    with pytest.raises(ValueError, match=f"doesn't fit {name}"):
        convert(np.array([1] * 999 + [value] + [1] * 999), DATATYPES[name])


@pytest.mark.parametrize(
    "rows", [[[1, 2], [3], [4, 5, 6]], [[1, 2], 3], [[1, 2], b"ab"], [[1, 2], {3: 0, 4: 0}]]
)
def test_rows_that_only_add_up_to_a_tensor_are_refused(rows):
    with pytest.raises(ValueError, match="different lengths"):
        convert(rows, DATATYPES["int64"])
