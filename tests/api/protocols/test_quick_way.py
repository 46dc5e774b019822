"""Whatever the quick way takes of tables and records, the general way reads in the same way."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unbatch
from tests.support.wire import http_request
from unbatch.api.protocols.invocations import Invocations
from unbatch.models.definition import definition_of
from unbatch_client.wire.codec import Decoder
from unbatch_client.wire.json_rows import JsonText, parse_value


def codec_for(inputs, **defaults):
    model = unbatch.model(name="m", inputs=inputs, outputs={"y": "float32"}, defaults=defaults)
    return Invocations(definition_of(model(lambda **inputs: None)).signature, Decoder())


CODECS = [
    codec_for({"a": "str", "b": "float32"}, b=0.5),
    codec_for({"a": "str[1]", "b": "int8"}, a="?", b=7),
    codec_for({"a": "float32[2]"}),
    codec_for({"a": "int8[n]", "b": "str"}, b=""),
    codec_for({"a": "str"}),
    codec_for({"a": "json"}),
    codec_for({"a": "json", "b": "json"}, b=3),
]
NAMES = st.sampled_from([["a", "b"], ["b", "a"], ["A", "c"], ["a", " b"], ["a_1", "a_0"], ["a"], [0, 1]])
CELLS = st.sampled_from(["1", "2", "2.5", "", " ", "x", '"1,5"', "1e99", "null", "1;2", "[1]"])
VALUES = st.sampled_from([1, 2, 2.5, None, True, "x", "", 300, [1], [1, 2], ["x"], [], {"a": 1}])


def request_of(body, content_type=b"application/json"):
    http = http_request((body if isinstance(body, str) else json.dumps(body)).encode())
    http.headers[b"content-type"] = content_type
    return http


def rows_of(codec, request):
    rows = {}
    for part, positions in zip(
        getattr(request, "parts", [request]),
        getattr(request, "positions", [range(request.layout.rows)]),
        strict=True,
    ):
        for name, array in part.arrays(codec.signature).items():
            rows |= {(at, name): repr(row) for at, row in zip(positions, array.tolist(), strict=True)}
    return rows


def check_both_ways(http):
    for codec in CODECS:
        quick = None
        with contextlib.suppress(Exception):
            ((quick, _),) = codec._decode_exact([http])
        if quick:
            assert rows_of(codec, quick) == rows_of(codec, codec._decode_any(http)[0]), http.body


@st.composite
def tables(draw, cells):
    names = draw(NAMES)
    row = st.lists(cells, min_size=len(names), max_size=len(names))
    return names, draw(st.lists(row, min_size=1, max_size=2))


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(tables(CELLS))
def test_csv(table):
    names, rows = table
    check_both_ways(request_of("\n".join(",".join(map(str, row)) for row in [names, *rows]), b"text/csv"))


@pytest.mark.parametrize("text", ["2024-01-01\n2024-01-02", "e\n12", "1\n2"])
def test_csv_that_looks_like_bare_numbers(text):
    check_both_ways(request_of(text, b"text/csv"))


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(tables(VALUES))
def test_json(table):
    names, rows = table
    records = [dict(zip(names, row, strict=True)) for row in rows]

    check_both_ways(request_of({"dataframe_split": {"columns": names, "data": rows}}))
    check_both_ways(request_of({"dataframe_records": records}))
    for instances in (records, rows, rows[0]):
        check_both_ways(request_of({"instances": instances}))


@pytest.mark.parametrize(
    ("codec", "http", "last_row"),
    [
        (CODECS[0], request_of("id,b,a\r\n1,2,x\r\n2,,y\r\n", b"text/csv"), "0.5"),
        (CODECS[0], request_of({"instances": [{"a": "x", "b": None}, {"a": "y"}]}), "0.5"),
        (CODECS[3], request_of({"instances": [{"a": [1]}, {"a": [2, 3], "b": "z"}]}), "'z'"),
        (CODECS[6], request_of({"instances": [{"a": {}, "b": 1}, {"a": [], "b": [2]}]}), "b'[2]'"),
    ],
)
def test_gaps_lengths_and_json_values_need_no_general_way(codec, http, last_row):
    ((request, _),) = codec._decode_exact([http])

    assert rows_of(codec, request)[1, "b"] == last_row


def test_a_table_whose_inputs_are_all_left_empty_has_their_defaults():
    request, _ = CODECS[1].decode(request_of("id;a\n1;\n", b"text/csv"))

    assert rows_of(CODECS[1], request) == {(0, "a"): "['?']", (0, "b"): "7"}


@pytest.mark.parametrize("value", [2**70, [float("inf"), None], {"1": -0.0, "é": 1e-7}, 1e22])
def test_a_json_value_comes_back_as_it_went(value):
    assert repr(parse_value(JsonText.of(value))) == repr(value)
