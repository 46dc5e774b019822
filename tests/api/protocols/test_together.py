"""Decoding a turn, or encoding a batch, gives each request what it would have got alone."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.wire import http_request
from tests.system.bodies import damaged_bodies
from tests.system.decoding import CODECS, SAMPLES
from unbatch.api.protocols import openai, tf, v2_replies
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


@pytest.mark.parametrize("count", [5, 7])
def test_the_quick_way_counts_texts(count):
    specs = {"t": TensorSpec.parse("str[2]")}
    tensor = {"name": "t", "datatype": "BYTES", "shape": [3, 2], "data": ["a"] * count}
    http = http_request(json.dumps({"inputs": [tensor]}).encode())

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
