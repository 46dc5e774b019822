"""One table means the same in every form that clients give it."""

import json

import pytest

import unbatch
from tests.support.serving import tensor
from tests.support.wire import http_request
from unbatch.api.protocols.uploads import PredictWithUploads
from unbatch.api.protocols.v2 import V2
from unbatch.models.definition import definition_of
from unbatch_client.wire.codec import Decoder


def signature_of(inputs, **defaults):
    model = unbatch.model(name="m", inputs=inputs, outputs={"y": "float32"}, defaults=defaults)
    return definition_of(model(lambda **inputs: None)).signature


def read(protocol, signature, body, way="decode"):
    """Each input's values, without their shape once that is known to be the model's."""
    codec, http = protocol(signature, Decoder()), http_request(json.dumps(body).encode())
    request, _ = codec._decode_exact([http])[0] if way == "quick" else getattr(codec, way)(http)
    arrays = request.arrays(signature)
    for name, array in arrays.items():
        assert array.shape == signature.inputs[name].shape(request.layout.rows, request.layout.sizes)
    return {name: array.ravel().tolist() for name, array in arrays.items()}


def predict_forms(city, rooms):
    rows = list(zip(city, rooms, strict=True))
    return [
        {"instances": [{"rooms": r, "city": c} for c, r in rows]},
        {"instances": [{"city": [c], "rooms": [r]} for c, r in rows]},
        {"instances": rows},
        {"inputs": {"city": city, "rooms": rooms}},
        {"inputs": {"city": [[c] for c in city], "rooms": rooms}},
        {"inputs": [{"city": c, "rooms": r} for c, r in rows]},
    ]


def infer_forms(city, rooms):
    hint = {"parameters": {"content_type": "str", "headers": None}}
    return [
        {
            "id": None,
            "model_name": "m",
            "parameters": {"content_type": "pd", "headers": None},
            "inputs": [tensor("city", "BYTES", shape, city) | hint, tensor("rooms", "FP64", other, rooms)],
        }
        for shape in ([len(city)], [len(city), 1])
        for other in ([len(city)], [len(city), 1])
    ]


def every_form(city, rooms):
    return [(PredictWithUploads, body) for body in predict_forms(city, rooms)] + [
        (V2, body) for body in infer_forms(city, rooms)
    ]


@pytest.fixture(params=[("str", "float32"), ("str[1]", "float32[1]"), ("str", "float32[1]")], ids=str)
def inputs(request):
    return dict(zip(("city", "rooms"), request.param, strict=True))


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("way", ["decode", "_decode_any"])
def test_a_table_is_read_in_every_form(inputs, rows, way):
    table = {"city": ["Oslo", "Lima"][:rows], "rooms": [2, 3][:rows]}

    for protocol, body in every_form(**table):
        assert read(protocol, signature_of(inputs), body, way) == table, body


def test_what_clients_send_with_every_request_needs_no_general_way(inputs):
    table, signature = {"city": ["Oslo"], "rooms": [2]}, signature_of(inputs)

    for body in predict_forms(**table)[:3]:
        assert read(PredictWithUploads, signature, body, "quick") == table
    for body in infer_forms(**table):
        assert read(V2, signature, body, "quick") == table


@pytest.mark.parametrize(
    ("city", "rooms", "filled"),
    [
        (["Oslo", None], [None, 3], {"city": ["Oslo", "?"], "rooms": [0.5, 3]}),
        ([None, None], [2, None], {"city": ["?", "?"], "rooms": [2, 0.5]}),
        ([None], [None], {"city": ["?"], "rooms": [0.5]}),
    ],
)
def test_null_in_an_optional_column_is_its_default(inputs, city, rooms, filled):
    for protocol, body in every_form(city, rooms):
        assert read(protocol, signature_of(inputs, city="?", rooms=0.5), body) == filled, body


def test_null_in_a_required_column_of_text_is_refused(inputs):
    for protocol, body in every_form(["Oslo", None], [2, 3]):
        with pytest.raises(unbatch.InvalidArgument, match="'city' holds None"):
            read(protocol, signature_of(inputs), body)


@pytest.mark.parametrize(
    ("inputs", "defaults", "body", "values"),
    [
        ({"x": "int8[1]"}, {}, {"instances": [2, 6]}, {"x": [2, 6]}),
        ({"x": "int8[1]"}, {}, {"inputs": 2}, {"x": [2]}),
        ({"x": "int8[1,batch]"}, {}, {"inputs": [2, 6]}, {"x": [2, 6]}),
        ({"x": "int8"}, {}, {"instances": [[2], [6]]}, {"x": [2, 6]}),
        ({"x": "int8[1]"}, {"x": 9}, {"instances": [[2], [None]]}, {"x": [2, 9]}),
        (
            {"x": "int8", "w": "int8"},
            {"w": 9},
            {"instances": [[1, 2], [3, None]]},
            {"x": [1, 3], "w": [2, 9]},
        ),
        ({"x": "int8[2]", "w": "int8"}, {"w": 9}, {"instances": [[1, 2]]}, {"x": [1, 2], "w": [9]}),
        ({"x": "int8[2]", "w": "int8"}, {}, {"instances": [[[1, 2], 3]]}, {"x": [1, 2], "w": [3]}),
        ({"x": "int8[2]"}, {"x": 9}, {"inputs": [None, [1, 2]]}, {"x": [9, 9, 1, 2]}),
    ],
)
def test_rows_without_names(inputs, defaults, body, values):
    assert read(PredictWithUploads, signature_of(inputs, **defaults), body) == values


def test_a_column_beside_rows_that_differ_in_length():
    signature = signature_of({"ids": "int8[seq]", "w": "int8[1]"}, w=9)
    body = json.dumps({"instances": [{"ids": [1], "w": 2}, {"ids": [3, 4], "w": None}]})

    request, _ = PredictWithUploads(signature, Decoder()).decode(http_request(body.encode()))

    assert [part.array(signature, "w").tolist() for part in request.parts] == [[[2]], [[9]]]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"instances": [["Oslo"]]}, "in this order: city, rooms"),
        ({"instances": [["Oslo", 2, 3]]}, "in this order: city, rooms"),
        ({"instances": [[2, "Oslo"]]}, "'city' holds 2"),
        ({"instances": [{"city": ["Oslo", "Lima"], "rooms": [2, 3]}]}, r"has shape \[2\]"),
        ({"inputs": [["Oslo", 2], ["Lima", 3]]}, "give an object with their names"),
        ({"inputs": {"city": ["Oslo", "Lima"], "rooms": [[2]]}}, "the same number of rows"),
    ],
)
def test_a_form_with_no_one_meaning_is_refused(inputs, body, cause):
    with pytest.raises(unbatch.InvalidArgument, match=cause):
        read(PredictWithUploads, signature_of(inputs), body)


def test_a_json_input_is_a_column_too():
    body = {"inputs": [tensor("x", "BYTES", [2, 1], ["[1]", "2"])]}

    assert read(V2, signature_of({"x": "json"}), body) == {"x": [b"[1]", b"2"]}


def test_an_input_marked_as_base64_is_decoded():
    def body(text):
        return {"inputs": [tensor("x", "BYTES", [1], [text]) | {"parameters": {"content_type": "base64"}}]}

    assert read(V2, signature_of({"x": "bytes"}), body("/wA=")) == {"x": [b"\xff\0"]}
    assert read(V2, signature_of({"x": "str"}), body("aGk=")) == {"x": ["hi"]}
    with pytest.raises(unbatch.InvalidArgument, match="not base64"):
        read(V2, signature_of({"x": "bytes"}), body("é"))
