"""ModelInfer."""

import random
import re

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio
from tritonclient.grpc.service_pb2 import ModelInferRequest

from tests.api.grpc.calling import AFFINE, affine_request, failure, inputs, output, parameters
from tests.support.scraping import metric
from tests.support.serving import batch_size, tensor, wait_until
from unbatch_client.wire.codec import JSON_LENGTH_HEADER, Decoder, write_binary
from unbatch_client.wire.datatypes import DATATYPES

CONTENTS = {"b": "bool", "i": "int", "u": "uint", "f": "fp", "O": "bytes"}
CODES = {200: "OK", 400: "INVALID_ARGUMENT", 404: "NOT_FOUND", 413: "RESOURCE_EXHAUSTED", 500: "INTERNAL"}
INFER = "/inference.GRPCInferenceService/ModelInfer"


def extremes(datatype):
    if datatype.is_string:
        return np.array([[b"", "é\0".encode()]], object)
    if datatype.is_float:
        return np.array([[np.nan, -np.inf, -0.0, 0.1]], datatype.dtype)
    limits = (0, 1) if datatype.name == "bool" else (np.iinfo(datatype.name).min, np.iinfo(datatype.name).max)
    return np.array([limits], datatype.dtype)


def contents_field(datatype):
    kind, bits = CONTENTS[datatype.dtype.kind], datatype.dtype.itemsize * 8
    return f"{kind}{bits if kind == 'fp' or (bits == 64 and 'int' in kind) else ''}_contents"


def typed(name, datatype, shape, **contents):
    return {"name": name, "datatype": datatype, "shape": shape, "contents": contents}


@pytest.mark.parametrize("name", DATATYPES)
def test_every_type_comes_back_exactly_from_raw_and_typed_contents(stub, name):
    datatype = DATATYPES[name]
    array = extremes(datatype)
    raw, head = (
        write_binary(array, datatype),
        {"name": name, "datatype": datatype.wire_name, "shape": array.shape},
    )
    forms = [{"inputs": [head], "raw_input_contents": [raw]}]
    if "float16" not in name:
        forms.append({"inputs": [head | {"contents": {contents_field(datatype): array.ravel().tolist()}}]})

    for form in forms:
        reply = stub.ModelInfer(
            ModelInferRequest(model_name="echo", outputs=[{"name": f"same_{name}"}], **form)
        )
        assert list(reply.raw_output_contents) == [raw]
        assert (reply.outputs[0].datatype, tuple(reply.outputs[0].shape)) == (datatype.wire_name, array.shape)


def random_request(rng):
    """As JSON, with about an even chance of a fault."""

    def mostly(usual, *others):
        return usual if rng.random() < 0.9 else rng.choice(others)

    model, name = rng.choice(
        [(AFFINE, "x"), *[("echo", each) for each in ("int8", "uint64", "float32", "str")]]
    )
    sent = mostly("float32" if name == "x" else name, "int64", "float64", "uint8", "bytes", "bool")
    shape = mostly([rng.randint(1, 3), rng.randint(1, 3)], [2], [0, 2], [2, 0], [1, 1, 2], [])
    pool = {
        "f": [0.5, -3.0, 200.0],
        "i": [-5, 0, 127],
        "u": [0, 101, 255],
        "b": [True, False],
        "O": ["", "é"],
    }
    values = pool[DATATYPES[sent].dtype.kind] + mostly([], [300] if "int" in sent else [])
    data = rng.choices(values, k=int(np.prod(shape)) + mostly(0, 1))
    one = tensor(mostly(name, "nope"), DATATYPES[sent].wire_name, shape, data)
    wanted = {"name": mostly("y" if name == "x" else f"same_{name}", "big", "nope")}
    body = {
        "inputs": mostly([one], [], [one, one]),
        "outputs": rng.choice([[], [wanted], [wanted | {"parameters": {"classification": 2}}]]),
        "parameters": mostly({}, {"scale": 3}, {"scale": "x"}, {"priority": -1}, {"fail": "no"}, {"what": 1}),
        "id": rng.choice(["", "mine"]),
    }
    return mostly(model, "nope"), mostly("", "1", "2"), body


def as_message(model, version, body):
    message = ModelInferRequest(
        model_name=model, model_version=version, id=body["id"], parameters=parameters(**body["parameters"])
    )
    for each in body["outputs"]:
        message.outputs.add(name=each["name"], parameters=parameters(**each.get("parameters", {})))
    for each in body["inputs"]:
        datatype = next(kind for kind in DATATYPES.values() if kind.wire_name == each["datatype"])
        values = [value.encode() if datatype.is_string else value for value in each["data"]]
        contents = {contents_field(datatype): values}
        message.inputs.add(**typed(each["name"], each["datatype"], each["shape"], **contents))
    return message


def test_the_same_requests_get_the_same_results_over_http_and_grpc(stub, http):
    rng, codes = random.Random(0), set()
    for _ in range(120):
        model, version, body = random_request(rng)
        path = f"/v2/models/{model}{f'/versions/{version}' if version else ''}/infer"
        binary = body | {"parameters": body["parameters"] | {"binary_data_output": True}}
        over_http = http.post(path, json=binary, headers={"x-request-id": "same"})
        call = stub.ModelInfer.future(as_message(model, version, body), metadata=[("x-request-id", "same")])

        codes.add(call.code().name)
        assert call.code().name == CODES[over_http.status_code], body
        if call.exception():
            assert call.details() == over_http.json()["error"], body
            continue
        expected = Decoder().response(over_http.content, int(over_http.headers[JSON_LENGTH_HEADER]))
        reply = call.result()
        assert reply.id == body["id"]
        assert [(each.name, tuple(each.shape)) for each in reply.outputs] == [
            (name, array.shape) for name, array in expected.items()
        ]
        assert (
            b"".join(reply.raw_output_contents)
            == over_http.content[int(over_http.headers[JSON_LENGTH_HEADER]) :]
        )
    assert codes >= {"OK", "INVALID_ARGUMENT", "NOT_FOUND"}


def test_tritonclient_with_its_options(client):
    result = client.infer(
        AFFINE,
        inputs(x=np.float32([[1, 200], [3, 4]])),
        model_version="1",
        request_id="mine",
        priority=2,
        timeout=10**7,
        client_timeout=10,
        compression_algorithm="gzip",
        parameters={"scale": 0.5},
    )

    reply = result.get_response()
    assert (reply.id, reply.model_name, reply.model_version) == ("mine", AFFINE, "1")
    assert result.as_numpy("y").tolist() == [[1.5, 101], [2.5, 3]]
    assert result.as_numpy("big_lengths").tolist() == [1, 0]


async def test_tritonclient_for_asyncio(server):
    async with triton_aio.InferenceServerClient(server.grpc_address) as client:
        result = await client.infer(AFFINE, inputs(x=np.float32([1, 2])))
    assert result.as_numpy("y").tolist() == [3, 5]


def test_raw_and_typed_inputs_may_be_mixed(stub):
    tensors = [typed("int8", "INT8", [1, 1], int_contents=[7]), typed("uint8", "UINT8", [1, 1])]
    reply = stub.ModelInfer(
        ModelInferRequest(model_name="echo", inputs=tensors, raw_input_contents=[b"\x09"])
    )
    assert (output(reply, "same_int8").item(), output(reply, "same_uint8").item()) == (7, 9)


@pytest.mark.parametrize(
    ("one", "raws", "text"),
    [
        (typed("float32", "FP32", [1, 2]), [bytes(7)], r"has 7 bytes, but FP32 \[1, 2\] needs 8"),
        (typed("float32", "FP32", [-1, -2]), [bytes(8)], "sizes run from 0"),
        (typed("float32", "FP32", [1, 2]), [], "0 raw_input_contents, but 1 inputs without contents"),
        (typed("float32", "FP32", [1, 1], fp32_contents=[1]), [bytes(4)], "1 raw_input_contents, but 0"),
        (typed("float32", "FP32", [1, 1], int_contents=[1]), [], "FP32 values go in fp32_contents"),
        (typed("float16", "FP16", [1, 1], fp32_contents=[1]), [], "FP16 values go in raw_input_contents"),
        (typed("bool", "BOOL", [1, 1]), [b"\x02"], "holds 2"),
        (typed("str", "BYTES", [1, 1]), [b"\x01\0\0\0\xff"], "not UTF-8"),
        (
            typed("int8", "INT8", [1]) | {"parameters": parameters(shared_memory_region="a")},
            [],
            "shared memory",
        ),
    ],
)
def test_faults_that_only_protobuf_can_have(stub, one, raws, text):
    request = ModelInferRequest(model_name="echo", inputs=[one], raw_input_contents=raws)
    code, details = failure(stub.ModelInfer, request)
    assert (code, bool(re.search(text, details))) == ("INVALID_ARGUMENT", True), details


@pytest.mark.parametrize("message", [b"\xff", b"\xff" * 2**19, b"\x3a\xff\xff\x7f" + bytes(2**19)], ids=len)
def test_what_is_not_protobuf(channel, message):
    assert failure(channel.unary_unary(INFER), message)[0] == "INVALID_ARGUMENT"


def test_a_call_with_no_message(channel):
    assert failure(channel.stream_unary(INFER), iter([])) == (
        "INVALID_ARGUMENT",
        "The call ended without a message.",
    )


def test_large_requests_raw_and_typed(stub):
    x = np.arange(2**20 + 2**18, dtype=np.float32).reshape(2, -1) % 100
    assert np.array_equal(output(stub.ModelInfer(affine_request(x)), "y"), 2 * x + 1)  # over grpcio's 4 MiB

    words = [b"%060d" % number for number in range(5000)]
    one = typed("bytes", "BYTES", [1, 5000], bytes_contents=words)
    reply = stub.ModelInfer(
        ModelInferRequest(model_name="echo", inputs=[one], outputs=[{"name": "same_bytes"}])
    )
    assert output(reply, "same_bytes").tolist() == [words]


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip])
def test_max_body_bytes_holds_before_and_after_decompression(channel, compression):
    assert (
        failure(channel.unary_unary(INFER), bytes(2**23 + 1), compression=compression)[0]
        == "RESOURCE_EXHAUSTED"
    )


def test_a_message_of_very_many_tensors_is_not_parsed(channel):
    assert failure(channel.unary_unary(INFER), b"\x2a\x00" * 2**20)[0] == "RESOURCE_EXHAUSTED"


def test_a_long_error_keeps_its_code(stub):
    code, details = failure(stub.ModelInfer, affine_request(fail="é" * 20000))
    assert (code, "é" in details) == ("INTERNAL", True)


def test_the_trailers_have_the_request_id_and_the_timing(stub):
    def trailers(request_id):
        _, call = stub.ModelInfer.with_call(affine_request(), metadata=[("x-request-id", request_id)])
        return dict(call.trailing_metadata())

    assert trailers("Mine")["x-request-id"] == "Mine"
    assert re.fullmatch(r"\w+-\w+", trailers("not one word")["x-request-id"])
    assert trailers("a")["server-timing"].endswith("batch;desc=1")


def test_http_and_grpc_share_a_batch(stub, http, gate, threads):
    held = stub.ModelInfer.future(affine_request(wait_for=gate.path))
    wait_until(gate.is_reached)
    call = stub.ModelInfer.future(affine_request())
    body = {"inputs": [tensor("x", "FP32", [2, 2], [1, 2, 3, 4])]}
    posted = threads.submit(http.post, f"/v2/models/{AFFINE}/infer", json=body)
    wait_until(lambda: metric(http, "queued_rows") == 3)
    gate.open()

    assert batch_size(posted.result()) == 3
    assert output(call.result(), "y").tolist() == output(held.result(), "y").tolist() == [[3, 5]]


def test_cancellation_and_both_deadlines_take_a_request_out_of_the_queue(stub, http, gate):
    hang_ups = metric(http, "requests_total", outcome="hung_up")
    held = stub.ModelInfer.future(affine_request(wait_for=gate.path))
    wait_until(gate.is_reached)

    call = stub.ModelInfer.future(affine_request())
    wait_until(lambda: metric(http, "queued_rows") == 1)
    call.cancel()
    wait_until(lambda: metric(http, "requests_total", outcome="hung_up") == hang_ups + 1)
    # It is refused as hopeless if the model has lately been that slow.
    late = {"DEADLINE_EXCEEDED", "UNAVAILABLE"}
    assert failure(stub.ModelInfer, affine_request(timeout=20_000), timeout=30)[0] in late
    assert failure(stub.ModelInfer, affine_request(), timeout=0.02)[0] in late
    wait_until(lambda: metric(http, "queued_rows") == 0)
    gate.open()
    held.result()


def test_classification(client):
    wanted = [triton.InferRequestedOutput("y", class_count=1)]
    result = client.infer(AFFINE, inputs(x=np.float32([[1, 2]])), outputs=wanted)
    assert result.as_numpy("y").tolist() == [[b"5.000000:1"]]
