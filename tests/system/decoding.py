"""The decoders' one law, shared by the property tests and the fuzzer: a request or a 4xx, for any bytes."""

import itertools
import json
from typing import Literal

import numpy as np

import unbatch
from tests.support.serving import tensor
from tests.support.wire import http_request
from unbatch.api.protocols.openai import Embeddings
from unbatch.api.protocols.tei import Embed
from unbatch.api.protocols.uploads import PredictWithUploads
from unbatch.api.protocols.v2 import V2
from unbatch.models.definition import definition_of
from unbatch.models.mixed_request import MixedRequest
from unbatch_client.errors import UnbatchError
from unbatch_client.wire.codec import Decoder


def _signature(inputs, outputs, **options):
    def model(
        x, mask=None, *, scale: float = 1.0, count: int = 1, mode: Literal["a", 2] = "a", note: str = ""
    ):
        raise NotImplementedError

    return definition_of(unbatch.model(inputs=inputs, outputs=outputs, **options)(model)).signature


SIGNATURES = [
    _signature({"x": "float32[2]"}, {"y": "float32[2]"}),
    _signature({"x": "int8[n]", "mask": "bool[n]"}, {"y": "float32[n,n]"}, defaults={"mask": True}),
    _signature({"x": "uint64[h,batch,w]"}, {"y": "int64[boxes]"}, pad={"x": 0}),
    _signature({"x": "bfloat16[n]"}, {"y": "bfloat16[n]"}, ragged="n"),
    _signature({"x": "str"}, {"y": "float32[2]"}),
    _signature({"x": "bytes[n]", "mask": "str"}, {"y": "bytes"}, defaults={"mask": ""}),
]
MESSAGES = [
    {"inputs": [tensor("x", "FP32", [1, 2], [1, 2.5])], "id": "a", "outputs": [{"name": "y"}]},
    {"inputs": [tensor("x", "FP64", [1, 2], [[None, "Infinity"]])], "parameters": {"scale": 2, "timeout": 9}},
    {"inputs": [tensor("x", "INT8", [2], [1, 2]), tensor("mask", "BOOL", [2], [True, False])]},
    {"inputs": [tensor("x", "UINT64", [1, 0, 1], [])], "parameters": {"binary_data_output": True}},
    {
        "inputs": [tensor("x", "INT8", [0, 3], [])],
        "outputs": [{"name": "y", "parameters": {"binary_data": True}}],
    },
    {"inputs": [tensor("x", "BYTES", [1], ["é"])], "parameters": {"note": "a", "mode": 2, "count": 1.0}},
    {"instances": [[1, 2], [3, 4]], "signature_name": "serving_default"},
    {"instances": [{"x": [1, 2], "mask": [True, False]}, {"x": [3, 4]}], "parameters": {"priority": 1}},
    {"inputs": {"x": [[{"b64": "YQ=="}]]}},
    {"model": "model", "input": ["a"], "encoding_format": "base64", "dimensions": 2},
]


def _binary(datatype, shape, raw):
    described = {
        "name": "x",
        "datatype": datatype,
        "shape": shape,
        "parameters": {"binary_data_size": len(raw)},
    }
    text = json.dumps({"inputs": [described]}).encode()
    return text + raw, len(text)


# Each is a body, and the length of its JSON if it has a binary part.
SAMPLES = [
    *((json.dumps(message).encode(), None) for message in MESSAGES),
    _binary("FP32", [1, 2], np.float32([1, 2]).tobytes()),
    _binary("BF16", [1, 2], b"\x80\x3f\xc0\x7f"),
    _binary("BOOL", [2], b"\x00\x01"),
    _binary("BYTES", [1], b"\x02\x00\x00\x00ok"),
    (np.float32([1, 2]).tobytes(), 0),
]
_DECODER = Decoder(max_json_depth=16, max_strings=100)
CODECS = [
    protocol(each, _DECODER)
    for each in SIGNATURES
    for protocol in (V2, PredictWithUploads, Embeddings, Embed)
]


def count_acceptances(body, json_length):
    """How many pairs of a protocol and a model take these bytes. All the others must give a 4xx."""
    return sum(_is_accepted(codec, http_request(body, json_length)) for codec in CODECS)


def _is_accepted(codec, http):
    signature = codec.signature
    try:
        request, options = codec.decode(http)
        layout = request.layout
        if layout.nbytes > 2**20:
            return False  # too large to try here
        parts = request.parts if isinstance(request, MixedRequest) else [request]
        assert sum(part.layout.rows for part in parts) == layout.rows
        for part, (name, spec) in itertools.product(parts, signature.inputs.items()):
            assert part.array(signature, name).shape == spec.shape(part.layout.rows, part.layout.sizes)
            assert part.array(signature, name).dtype == spec.datatype.dtype
        # A reply repeats parts of its request, which must not be what makes it fail.
        row = {
            name: np.zeros(spec.shape(1, layout.sizes, 1), spec.datatype.dtype)
            for name, spec in signature.reply_outputs.items()
        }
        row = {
            name: np.full(array.shape, "", object) if array.dtype.hasobject else array
            for name, array in row.items()
        }
        (reply,) = codec.encode(row, [(1, 0, 1)], options, [request.body_id]).bodies
        assert reply
    except UnbatchError as error:
        reply = codec.error_reply(error)
        assert 400 <= reply.status < 500
        assert len(reply.body) < 10_000
        return False
    return True
