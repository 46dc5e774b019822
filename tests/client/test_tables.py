"""Frames, columns, records and missing values: each works, or is refused by name."""

from collections import namedtuple

import numpy as np
import pytest

from unbatch_client import InvalidArgument
from unbatch_client.wire.datatypes import DATATYPES
from unbatch_client.wire.values import convert

MASKED_ROW = np.ma.array([1, 2], np.float32, mask=[False, True])
Record = namedtuple("Record", ["x", "weight"])


class Column(list):
    """Like a Polars Series, it turns a null into NaN when it becomes an array."""

    def __array__(self, dtype=None, copy=None):
        return np.array(list(self), float)

    def to_list(self):
        return list(self)


class Frame:
    """Like a pandas DataFrame, it is no Mapping, and iterating over it gives its column names."""

    def __init__(self, **columns):
        self.columns, self._values = list(columns), columns

    def __iter__(self):
        return iter(self.columns)

    def __getitem__(self, name):
        return Column(self._values[name])


TABLES = [
    Frame(x=[1, 2], weight=[3, 4]),
    {"x": np.array([1, 2]), "weight": (3, 4)},
    np.array([(1, 3), (2, 4)], [("x", "f4"), ("weight", "f4")]),
]


def ys(results):
    return [result["y"].tolist() for result in results]


@pytest.mark.parametrize("table", [*TABLES, [Record(1, 3), Record(2, 4)]])
def test_map_reads_columns_by_name(client, table):
    assert ys(client.map("weighted", table)) == [3, 8]


@pytest.mark.parametrize("table", TABLES)
def test_infer_reads_columns_by_name(client, table):
    assert client.infer("weighted", table)["y"].tolist() == [3, 8]


def test_a_text_model_gets_a_frames_rows_and_not_its_column_name(client):
    for frame in (Frame(text=["a", "b"]), Frame(review=["a", "b"])):
        assert [result["shout"].item() for result in client.map("shout", frame)] == ["A", "B"]


def test_columns_that_name_no_input_make_up_a_vector(client):
    frame = Frame(left=[1, 2, 3], right=[4, 5, 6])

    assert ys(client.map("affine", frame)) == [[3, 9], [5, 11], [7, 13]]
    assert client.infer("affine", frame)["y"].tolist() == [[3, 9], [5, 11], [7, 13]]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("some text", "one str"),
        (b"some bytes", "one bytes"),
        (np.array("some text"), "one ndarray"),
        (7, "one int"),
        ({"text": "some text"}, "'text' is 'some text'"),
        ({"text": {"first": "a"}}, "'text' is {'first'"),
        ({"text": ["a", "b"], "times": [1]}, "different lengths"),
        (Frame(text=["a"], time=[2]), "no input 'time'"),
    ],
)
def test_map_refuses_what_holds_no_rows(client, rows, cause):
    with pytest.raises(InvalidArgument, match=cause):
        list(client.map("shout", rows))


def test_none_asks_for_an_optional_inputs_default(client):
    assert client.infer("weighted", {"x": [1, 2], "weight": None})["y"].tolist() == [10, 20]
    assert ys(client.map("weighted", [{"x": 1, "weight": None}, {"x": 2, "weight": 3}])) == [10, 6]
    assert ys(client.map("weighted", Frame(x=[1, 2], weight=[None, 3]))) == [10, 6]
    assert client.infer("weighted", Frame(x=[1, 2], weight=[None, 3]))["y"].tolist() == [10, 6]


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        ("weighted", {"x": None}),
        ("weighted", {"x": Column([1, None])}),
        ("weighted", Frame(x=[None, 2], weight=[1, 3])),
        ("affine", Frame(left=[1], right=[None])),
    ],
)
def test_none_never_becomes_nan(client, model, inputs):
    with pytest.raises(InvalidArgument, match="holds None"):
        client.infer(model, inputs)


def test_nan_in_a_column_is_a_value(client):
    assert np.isnan(client.infer("weighted", {"x": Column([np.nan])})["y"]).all()


@pytest.mark.parametrize("datatype", ["float32", "int64", "str"])
@pytest.mark.parametrize(
    "value",
    [
        MASKED_ROW,
        np.ma.masked,
        [1, np.ma.masked],
        [[np.ones(2), MASKED_ROW]],
        np.fromiter([MASKED_ROW], object),
        np.ma.array(["a", "b"], mask=[True, False]),
    ],
    ids=["array", "constant", "in a list", "row in lists", "row in objects", "strings"],
)
def test_masked_values_are_refused(value, datatype):
    with pytest.raises(ValueError, match="masked array"):
        convert(value, DATATYPES[datatype])


def test_the_client_sends_a_masked_array_only_if_nothing_is_masked(client):
    assert client.infer("affine", {"x": np.ma.array(MASKED_ROW.data)})["y"].tolist() == [3, 5]
    with pytest.raises(InvalidArgument, match="'x' is a masked array"):
        client.infer("affine", {"x": MASKED_ROW})
    with pytest.raises(InvalidArgument, match="Row 1: Input 'x' is a masked array"):
        list(client.map("weighted", MASKED_ROW))
