"""Decoding a turn, or encoding a batch, gives each request what it would have got alone."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.serving import tensor
from tests.support.wire import http_request
from tests.system.bodies import damaged_bodies
from tests.system.decoding import CODECS, SAMPLES, SIGNATURES
from unbatch.api.protocols import openai, tf, v2_replies
from unbatch.api.protocols.parsed import Joined
from unbatch.api.protocols.v2 import V2
from unbatch.batching.unbatch import select
from unbatch.core.rows import index_rows
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch_client.errors import UnbatchError
from unbatch_client.wire.codec import Decoder
from unbatch_client.wire.number_text import numbers_text


def substance(codec, decoded):
    if isinstance(decoded, Exception):
        return str(decoded)
    request, options = decoded
    arrays = request.arrays(codec.signature) if request.layout.nbytes < 2**20 else {}
    values = {name: (array.dtype, array.shape, str(array.tolist())) for name, array in arrays.items()}
    return values, request.layout, request.parameters, request.timeout_micros, request.body_id, options


def the_general_way(codec, http):
    try:
        return codec._decode_any(http)
    except UnbatchError as error:
        return error


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from(SAMPLES) | damaged_bodies(SAMPLES), min_size=1, max_size=2), st.integers(1, 2)
)
def test_the_quick_way_reads_a_turn_as_the_general_way_reads_each_request(bodies, copies):
    https = [http_request(*body) for body in bodies * copies]
    for codec in CODECS:
        expected = [substance(codec, the_general_way(codec, http)) for http in https]

        assert [substance(codec, each) for each in codec.decode_many(https)] == expected


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from(SAMPLES) | damaged_bodies(SAMPLES), min_size=1, max_size=2), st.integers(1, 2)
)
def test_joined_requests_hold_the_rows_and_parameters_of_each(bodies, copies):
    https = [http_request(*body) for body in bodies * copies]
    for codec in CODECS:
        expected, decoded = [the_general_way(codec, http) for http in https], codec.decode_as_one(https)
        members = decoded.members if isinstance(decoded, Joined) else decoded

        assert [substance(codec, each) for each in members] == [substance(codec, each) for each in expected]
        if isinstance(decoded, Joined) and not any(
            spec.batch_axis for spec in codec.signature.inputs.values()
        ):
            requests = [request for request, _ in expected]
            for name, array in decoded.request.arrays(codec.signature).items():
                rows = np.concatenate([request.array(codec.signature, name) for request in requests])
                assert str(array.tolist()) == str(rows.tolist())
            assert {each.layout.key for each in requests} == {decoded.request.layout.key}


def with_terms(parameters=None, header=None, query=b"", names=("x",)):
    inputs = [{"name": name, "datatype": "FP32", "shape": [1, 2], "data": [1, 2]} for name in names]
    http = http_request(json.dumps({"inputs": inputs, "parameters": parameters}).encode(), query=query)
    http.headers |= {b"timeout-micros": header} if header else {}
    return http


@pytest.mark.parametrize(
    ("terms", "timeout_micros"),
    [
        ([{}, {}], None),
        ([{"parameters": {"timeout": 9}}, {}, {"parameters": {"timeout_micros": 7, "priority": 2}}], 7),
        ([{"parameters": {"timeout": 9}}, {"header": b"8"}, {"header": b"30"}], 8),
        ([{"parameters": {"scale": 2}}, {"parameters": {"scale": 2, "timeout": 5}}], 5),
        ([{"query": b"scale=2"}, {"query": b"scale=2", "header": b"4"}], 4),
    ],
)
def test_requests_that_differ_in_urgency_are_joined_under_the_shortest_timeout(terms, timeout_micros):
    joined = V2(SIGNATURES[0], Decoder()).decode_as_one([with_terms(**each) for each in terms])

    assert (joined.request.layout.rows, joined.request.timeout_micros) == (len(terms), timeout_micros)


@pytest.mark.parametrize(
    ("first", "second", "is_refused"),
    [
        ({"parameters": {"scale": 2}}, {}, False),
        ({"parameters": {"scale": 0.0}}, {"parameters": {"scale": -0.0}}, False),
        ({"parameters": {"count": 1}}, {"parameters": {"count": True}}, True),
        ({"parameters": {"timeout": 1}}, {"parameters": {"timeout": True}}, True),
        ({"parameters": {"timeout": 1}}, {"parameters": {"timeout": 2**64}}, True),
        ({"parameters": {"timeout": 5}}, {"parameters": {"timeout": -1}}, True),
        ({}, {"parameters": {"binary_data_output": True}}, False),
        ({}, {"query": b"scale=2"}, False),
        ({"header": b"1"}, {"header": b"soon"}, True),
        ({}, {"names": ("x", "x")}, True),
        (
            {"parameters": {"priority": 1}, "query": b"priority=1"},
            {"parameters": {"priority": 2}, "query": b"priority=1"},
            True,
        ),
    ],
)
def test_requests_that_ask_for_different_things_are_not_joined(first, second, is_refused):
    one, other = V2(SIGNATURES[0], Decoder()).decode_as_one([with_terms(**first), with_terms(**second)])

    assert (isinstance(one, UnbatchError), isinstance(other, UnbatchError)) == (False, is_refused)


def sizes_tried(codec, https, monkeypatch):
    """How many requests the quick way is given each time, and which ones are refused."""
    sizes, exact = [], codec._decode_exact
    monkeypatch.setattr(codec, "_decode_exact", lambda some: sizes.append(len(some)) or exact(some))
    return sizes, [at for at, each in enumerate(codec.decode_many(https)) if isinstance(each, UnbatchError)]


@pytest.mark.parametrize(
    ("bad", "sizes"),
    [(http_request(b"{"), [9, 3, 1, 1, 1, 3, 3]), (with_terms({"nothing": 1}), [9, 1])],
    ids=["body", "parameter"],
)
def test_a_bad_request_leaves_most_of_its_turn_to_be_decoded_together(bad, sizes, monkeypatch):
    https = [with_terms(), bad, *[with_terms()] * 7]

    assert sizes_tried(V2(SIGNATURES[0], Decoder()), https, monkeypatch) == (sizes, [1])


def test_inputs_in_any_order_are_decoded_together(monkeypatch):
    specs = dict.fromkeys("ab", TensorSpec.parse("int8"))
    a, b = (tensor(name, "INT8", [1], [value]) for name, value in (("a", 1), ("b", 2)))
    https = [http_request(json.dumps({"inputs": inputs}).encode()) for inputs in ([b, a], [a, b])]
    codec = V2(Signature("m", specs, specs), Decoder())

    assert codec.decode_as_one(https).request.inputs == {"a": b"\1\1", "b": b"\2\2"}
    assert sizes_tried(codec, https, monkeypatch) == ([2], [])


def test_large_bodies_are_parsed_a_few_at_a_time_and_never_joined(monkeypatch):
    codec, http = V2(SIGNATURES[0], Decoder()), with_terms()
    http.body += b" " * 200_000

    assert isinstance(codec.decode_as_one([http] * 3), list)
    assert sizes_tried(codec, [http] * 8, monkeypatch) == ([2] * 4, [])


@pytest.mark.parametrize("count", [5, 7])
def test_the_quick_way_counts_texts(count):
    specs = {"t": TensorSpec.parse("str[2]")}
    http = http_request(json.dumps({"inputs": [tensor("t", "BYTES", [3, 2], ["a"] * count)]}).encode())

    decoded = V2(Signature("m", specs, specs), Decoder()).decode_many([http, http])

    assert [error.status for error in decoded] == [400, 400]


OUTPUTS = {"a%b": "float32[2,3]", "n": "int64", "late": "bfloat16[2,batch]", "t": "str[2]", "none": "bool[0]"}
NAMES = tuple(OUTPUTS)


@pytest.mark.parametrize(
    ("protocol", "options"),
    [
        (V2, v2_replies.ReplyOptions(tuple((name, False) for name in NAMES), False)),
        (
            V2,
            v2_replies.ReplyOptions(tuple(zip(NAMES, [True, False, True, True, False], strict=True)), False),
        ),
        (tf.Predict, tf.ReplyOptions(True, False)),
        (tf.Predict, tf.ReplyOptions(False, False)),
        (openai.Embeddings, openai.ReplyOptions(False, False)),
        (openai.Embeddings, openai.ReplyOptions(True, False)),
    ],
)
def test_a_batchs_replies_are_those_of_its_requests_alone(protocol, options):
    specs = {name: TensorSpec.parse(spec) for name, spec in OUTPUTS.items()}
    signature = Signature("100%", {"text": TensorSpec.parse("str")}, specs)
    codec, index, ids = protocol(signature, Decoder()), index_rows([7, 5, 9], [1, 3, 2]), ["%d", None, '"']
    random = np.random.default_rng(0)
    outputs = {
        name: random.normal(size=spec.shape(6, {})).astype(spec.datatype.dtype)
        for name, spec in specs.items()
    }
    outputs["a%b"][1, 0] = [np.nan, np.inf, -np.inf]
    outputs["t"] = np.array([["],[", f"null{row}\n"] for row in range(6)], object)

    together = codec.encode(outputs, index, options, ids)

    for entry, id, lines, body in zip(index, ids, *together, strict=True):
        assert codec.encode(*select(signature, outputs, [entry]), options, [id]) == ([lines], [body])
        assert b"octet-stream" in lines or json.loads(body)


def test_float32_is_written_in_its_shortest_form_and_read_back_exactly():
    bits = np.random.default_rng(0).integers(0, 2**32, 100_000, np.uint32)
    values = np.append(
        bits.view(np.float32), np.float32([7.038530691851209e-26, -7.038530691851209e-26, -0.0])
    )
    values = values[~np.isnan(values)]

    assert numbers_text(np.float32([0.2, 3, np.nan, -np.inf]), b'"%b"') == b'[0.2,3.0,"NaN","-Infinity"]'
    assert np.float32(json.loads(numbers_text(values))).tobytes() == values.tobytes()
