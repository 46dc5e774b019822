"""The server runs in this process, beside tritonclient, whose messages have the same names as ours."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2_grpc

import unbatch
from tests.api.grpc.calling import ECHO, MODELS
from tests.support.serving import http_client


@pytest.fixture(scope="package")
def server():
    with unbatch.Server(
        ECHO, str(MODELS), port=0, grpc_port=0, max_body_bytes=2**23, max_strings=6000
    ) as server:
        yield server


@pytest.fixture(scope="package")
def channel(server):
    with grpc.insecure_channel(server.grpc_address, [("grpc.max_receive_message_length", -1)]) as channel:
        yield channel


@pytest.fixture(scope="package")
def stub(channel):
    return service_pb2_grpc.GRPCInferenceServiceStub(channel)


@pytest.fixture(scope="package")
def client(server):
    with triton.InferenceServerClient(server.grpc_address) as client:
        yield client


@pytest.fixture(scope="package")
def http(server):
    with http_client(server.url) as http:
        yield http


@pytest.fixture
def threads():
    with ThreadPoolExecutor() as threads:
        yield threads
