"""One table means the same in every form that clients give it."""

import json
import math

import pytest

import unbatch
from tests.support.serving import tensor
from tests.support.wire import http_request
from unbatch.api.protocols.invocations import Invocations
from unbatch.api.protocols.uploads import PredictWithUploads
from unbatch.api.protocols.v2 import V2
from unbatch.models.definition import definition_of
from unbatch_client.wire.codec import Decoder


def signature_of(inputs, **defaults):
    model = unbatch.model(name="m", inputs=inputs, outputs={"y": "float32"}, defaults=defaults)
    return definition_of(model(lambda **inputs: None)).signature


def read(protocol, signature, body, way="decode", content_type=b"text/csv"):
    """Each input's values, without their shape once that is known to be the model's."""
    codec = protocol(signature, Decoder())
    http = http_request(body if isinstance(body, bytes) else json.dumps(body).encode())
    http.headers[b"content-type"] = content_type if isinstance(body, bytes) else b"application/json"
    request, _ = next(iter(codec._decode_exact([http]))) if way == "quick" else getattr(codec, way)(http)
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


def frame_forms(city, rooms):
    rows = [[7, r, c] for c, r in zip(city, rooms, strict=True)]
    columns = ["id", "Rooms", "city"]
    return [
        {"dataframe_split": {"columns": columns, "data": rows, "index": list(range(len(rows)))}},
        {"dataframe_split": {"columns": [0, 1], "data": list(zip(city, rooms, strict=True))}},
        {"dataframe_records": [dict(zip(columns, row, strict=True)) for row in rows]},
        list(zip(city, rooms, strict=True)),
    ]


def every_form(city, rooms):
    forms = {
        PredictWithUploads: [predict_forms],
        V2: [infer_forms],
        Invocations: [predict_forms, frame_forms],
    }
    return [(protocol, body) for protocol in forms for each in forms[protocol] for body in each(city, rooms)]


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
    for body in frame_forms(**table)[:3]:
        assert read(Invocations, signature, body, "quick") == table
    assert read(Invocations, signature_of({"x": "int8[2]"}), b"1,2\r\n3,4\r\n", "quick") == {
        "x": [1, 2, 3, 4]
    }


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


@pytest.mark.parametrize("name", ["input-0", "input_1", "input__0", "predict"])
def test_a_placeholder_names_the_only_input(name):
    body = {"inputs": [tensor(name, "FP32", [1, 2], [1, 2])]}

    assert read(V2, signature_of({"x": "int8[2]"}), body) == {"x": [1, 2]}
    with pytest.raises(unbatch.InvalidArgument, match="no input"):
        read(V2, signature_of({"x": "int8[2]", "w": "int8[2]"}, w=0), body)


@pytest.mark.parametrize(
    ("protocol", "body", "cure"),
    [
        (V2, {"inputs": [tensor("x", "FP32", [-1, 2], [1, 2])]}, "give the real size"),
        (V2, {"inputs": [tensor(name, "FP32", [1], [1]) for name in "ab"]}, "in the model's order"),
        (PredictWithUploads, {"instances": [{"a": 1, "b": 2}]}, "in the model's order"),
        (PredictWithUploads, {"inputs": {"x": {"0": [1, 2]}}}, "Give bare values or lists"),
    ],
)
def test_another_servers_form_is_refused_with_its_cure(protocol, body, cure):
    with pytest.raises(unbatch.InvalidArgument, match=cure):
        read(protocol, signature_of({"x": "float32[2]"}), body)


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


@pytest.mark.parametrize("protocol", [PredictWithUploads, Invocations])
@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        ("city,rooms\nMálaga,2.5\nLima,3\n".encode(), b"text/csv"),
        ("Málaga,2.5\nLima,3".encode(), b"Text/CSV; header=absent"),
        ("Rooms;City\r\n2,5;Málaga\r\n3;Lima\r\n".encode("utf-8-sig"), b"application/csv"),
        ("city,rooms\nMálaga,2.5\nLima,3".encode("cp1252"), b'text/csv; charset="Windows-1252"'),
        ("city\trooms\nMálaga\t2.5\nLima\t3".encode("utf-16"), b"text/tab-separated-values"),
    ],
)
def test_a_csv_body(inputs, protocol, body, content_type):
    table = read(protocol, signature_of(inputs), body, content_type=content_type)

    assert table == {"city": ["Málaga", "Lima"], "rooms": [2.5, 3]}


def test_an_empty_cell_in_an_optional_column_is_its_default(inputs):
    table = read(Invocations, signature_of(inputs, rooms=0.5), b"city,rooms\nOslo,\nLima,inf")

    assert table == {"city": ["Oslo", "Lima"], "rooms": [0.5, math.inf]}


@pytest.mark.parametrize("spec", ["int8[3]", "int8[n]", "int8[3,batch]"])
@pytest.mark.parametrize(
    "body",
    [
        b"c,b,a\n1,2,3\n4,5,6",
        b"1,2,3\n4,5,6",
        {"dataframe_split": {"columns": ["c", "b", "a"], "data": [[1, 2, 3], [4, 5, 6]]}},
        {"dataframe_split": {"data": [[1, 2, 3], [4, 5, 6]]}},
        {"dataframe_records": [{"c": 1, "b": 2, "a": 3}, {"a": 6, "b": 5, "c": 4}]},
        {"dataframe_records": [{"x": [1, 2, 3]}, {"x": [4, 5, 6]}]},
    ],
)
def test_one_vector_input_takes_all_the_columns_in_order(spec, body):
    values = [1, 4, 2, 5, 3, 6] if "batch" in spec else [1, 2, 3, 4, 5, 6]

    for way in ("decode", "_decode_any"):
        assert read(Invocations, signature_of({"x": spec}), body, way) == {"x": values}


def test_a_frame_has_nan_for_what_is_missing_and_base64_for_bytes():
    signature = signature_of({"image": "bytes", "tag": "str"}, tag="?")
    body = {"dataframe_split": {"columns": ["image", "tag"], "data": [["/wA=\n", math.nan]]}}

    assert read(Invocations, signature, body) == {"image": [b"\xff\0"], "tag": ["?"]}


@pytest.mark.parametrize(
    ("body", "content_type", "status", "cause"),
    [
        (b"city,rooms\nOslo,2\nLima,many", b"text/csv", 400, "Line 3: Input 'rooms'"),
        (b"", b"text/csv", 400, "empty"),
        (b"city,rooms\nM\xe1laga,2", b"text/csv", 400, "name its encoding"),
        (b"Oslo,2", b"text/csv; charset=punycode", 400, "can't be read as 'punycode'"),
        (b"Oslo,2", b"application/x-www-form-urlencoded", 415, "Content-Type: text/csv"),
        (b"[[", b"application/json", 400, "not valid JSON"),
        ({"instances": [], "inputs": []}, None, 400, "exactly one of"),
        ({"dataframe_split": [1]}, None, 400, "Expected `object`, got `array`"),
        ({"dataframe_split": {"columns": ["city", "rooms"], "data": [[1]]}}, None, 400, "Row 0 is"),
        ({"dataframe_records": [{"city": "Oslo"}]}, None, 400, "No column is named 'rooms'"),
        ({"dataframe_records": [{f"c{at}": 1} for at in range(99)]}, None, 400, "few of their columns"),
        ({"inputs": {}, "params": [1]}, None, 400, "one object"),
    ],
)
def test_a_bad_table_is_refused_by_its_cause(body, content_type, status, cause):
    signature = signature_of({"city": "str", "rooms": "float32"})
    with pytest.raises(unbatch.InvalidArgument, match=cause) as raised:
        read(Invocations, signature, body, content_type=content_type)

    assert raised.value.status == status
