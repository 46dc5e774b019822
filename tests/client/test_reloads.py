"""A model whose types change under a client. The gateway's upstream is switched, as a reload would."""

import contextlib
import json

import httpx
import numpy as np
import pytest

import unbatch
from tests.client.gateway import Gateway
from unbatch_client import Client, InvalidArgument, TooLarge

PRECISE = 2049.125  # float16 makes it 2050
BEYOND_FLOAT16 = 100_000.5
MAX_BODY_BYTES = 4096


def echo_of(datatype):
    return unbatch.model(inputs={"x": datatype}, outputs={"y": datatype}, name="echo")(lambda x: x)


@pytest.fixture(scope="module")
def servers():
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(unbatch.Server(echo_of(datatype), port=0, max_body_bytes=MAX_BODY_BYTES))
            for datatype in ("float16", "float32")
        ]


@pytest.fixture
def gateway(servers):
    with Gateway(servers[0].url) as gateway:
        yield gateway


@pytest.fixture
def reload(servers, gateway):
    return lambda: setattr(gateway, "upstream", servers[1].url.removeprefix("http://"))


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("value", [PRECISE, BEYOND_FLOAT16, 2049])
def test_the_first_call_after_a_reload_has_the_new_type(connect, gateway, reload, value, binary):
    client = connect(gateway.url, binary=binary)
    assert client.infer("echo", [PRECISE])["y"].tolist() == [2050]

    reload()

    assert client.infer("echo", [value])["y"].tolist() == [value]


def test_values_travel_in_the_models_type(connect, gateway):
    client = connect(gateway.url)

    client.infer("echo", [0.1])
    list(client.map("echo", np.full(3, 0.1)))

    assert [post["inputs"][0]["datatype"] for post in gateway.posts] == ["FP16", "FP16"]


def test_one_replica_may_describe_the_model_and_another_version_run_it(servers):
    def balance(request):
        request.url = request.url.copy_with(port=httpx.URL(servers[request.method == "POST"].url).port)
        response = network.handle_request(request)
        response.read()
        return response

    with httpx.HTTPTransport() as network, Client(transport=httpx.MockTransport(balance)) as client:
        assert client.infer("echo", [PRECISE])["y"].tolist() == [PRECISE]


def test_map_follows_a_reload(connect, gateway, reload):
    def rows():
        yield from [1, PRECISE]  # read before the reload, and sent after it
        reload()
        yield from [2049, BEYOND_FLOAT16, PRECISE]

    assert [each["y"] for each in connect(gateway.url).map("echo", rows())] == [
        1,
        PRECISE,
        2049,
        BEYOND_FLOAT16,
        PRECISE,
    ]


def test_a_request_needs_to_fit_the_limit_only_in_the_models_type(connect, servers):
    client = connect(servers[1].url)

    assert client.infer("echo", [0.1] * 900)["y"].tolist() == [np.float32(0.1)] * 900
    with pytest.raises(TooLarge):
        client.infer("echo", [0.1] * MAX_BODY_BYTES)


class StrictServer:
    """Like Triton, it has no specs in its metadata, and refuses any type but the declared one."""

    def __init__(self):
        self.datatype = "FP16"
        self.computed = []

    def __call__(self, request):
        tensor = {"name": "x", "datatype": self.datatype, "shape": [-1]}
        if request.method == "GET":
            return httpx.Response(200, json={"name": "echo", "inputs": [tensor], "outputs": [tensor]})
        (given,) = json.loads(request.content)["inputs"]
        if given["datatype"] != self.datatype or -13 in given["data"]:
            return httpx.Response(400, json={"error": "refused"})
        self.computed += given["data"]
        return httpx.Response(200, json={"outputs": [given]})


def test_a_strict_server_gets_its_declared_type_before_and_after_a_reload():
    server = StrictServer()

    def rows():
        yield from [np.float32(PRECISE), 2049]
        server.datatype = "FP64"
        yield 0.1

    with Client(binary=False, transport=httpx.MockTransport(server)) as client:
        client.infer("echo", [PRECISE])
        server.datatype = "FP32"
        client.infer("echo", [PRECISE])
        list(client.map("echo", rows()))
        with pytest.raises(InvalidArgument, match="refused"):
            client.infer("echo", [-13])

    assert server.computed == [2050, PRECISE, PRECISE, 2049, 0.1]
