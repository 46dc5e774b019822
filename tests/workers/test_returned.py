"""The forms in which a batched model may return its outputs."""

import numpy as np
import pytest

from unbatch.backends import open_backend
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch.workers.outputs import OutputReader
from unbatch.workers.returned import BadOutput


class Frame:
    """Like a pandas DataFrame, it is no Mapping, and it has columns by name."""

    def __init__(self, rows):
        self.columns, self._rows = list(rows[0]), rows

    def __getitem__(self, name):
        return [row[name] for row in self._rows]


FORMS = [list, Frame]


def read(returned, outputs, lengths=None, **mixing):
    specs = {name: TensorSpec.parse(spec) for name, spec in outputs.items()}
    signature = Signature("m", {"x": TensorSpec.parse("int64[n]")}, specs, **mixing)
    sizes = {"n": 3 if signature.ragged else 2}
    found = OutputReader(signature, open_backend("numpy", 0), {}).read(returned, 2, sizes, lengths)
    return {name: [np.asarray(row).tolist() for row in rows] for name, rows in found.items()}


@pytest.mark.parametrize("form", FORMS)
def test_a_dict_for_each_row_or_a_data_frame(form):
    rows = [
        {"label": "a", "score": 0.5, "box": [1, 2], "across": [1, 2], "hits": [5]},
        {"label": "b", "score": 1.0, "box": [3, 4], "across": [3, 4], "hits": []},
    ]
    outputs = {
        "label": "str",
        "score": "float32",
        "box": "int8[2]",
        "across": "int8[2,batch]",
        "hits": "int8[k]",
    }

    assert read(form(rows), outputs) == {
        "label": ["a", "b"],
        "score": [0.5, 1],
        "box": [[1, 2], [3, 4]],
        "across": [[1, 3], [2, 4]],
        "hits": [[5], []],
    }


def test_rows_of_their_own_lengths_are_joined_as_the_inputs_were():
    rows, outputs, lengths = [{"y": [1]}, {"y": [2, 3]}], {"y": "int8[n]"}, np.array([1, 2])

    assert read(rows, outputs, lengths, pad={"x": 0}) == {"y": [[1, 0], [2, 3]]}
    assert read(rows, outputs, lengths, ragged="n") == {"y": [1, 2, 3]}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"a": 1}, {"a": 2}], r"returned \['a'\], but declares \['a', 'b'\]"),
        ([{"a": 1, "b": 1}], r"has shape \[1\], but must be \[2\]"),
        ([{"a": 1, "b": 1}, {"a": 1, "b": None}], r"'b' \(int8\) holds None"),
    ],
)
def test_missing_columns_rows_and_values_are_refused(form, rows, message):
    with pytest.raises(BadOutput, match=message):
        read(form(rows), {"a": "int8", "b": "int8"})
