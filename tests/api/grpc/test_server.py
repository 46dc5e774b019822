"""The port's life, its access and its limits."""

import queue
import signal
import socket
import subprocess
import sys

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

import unbatch
from tests.api.grpc.calling import MODELS, affine_request, failure, open_stream, output
from tests.support.docs_examples import run_examples
from tests.support.serving import LONGEST_STALL_S, ServerProcess, free_port, make_certificate, wait_until
from unbatch.models.errors import LoadError

KEY = [("authorization", "Bearer secret")]
INFER = "/inference.GRPCInferenceService/ModelInfer"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A channel to a server with TLS, a key and low limits."""
    certificate, key = make_certificate(tmp_path_factory.mktemp("tls"))
    access = {"tls_cert": certificate, "tls_key": key, "api_key": "secret"}
    limits = {"max_connections": 3, "max_buffered_bytes": 2**20, "stall_timeout_seconds": LONGEST_STALL_S}
    with (
        unbatch.Server(f"{MODELS}:affine", port=0, grpc_port=0, **access, **limits) as server,
        grpc.secure_channel(
            server.grpc_address, grpc.ssl_channel_credentials(certificate.read_bytes())
        ) as channel,
    ):
        yield channel


def test_all_but_health_needs_the_key(guarded):
    stub = GRPCInferenceServiceStub(guarded)

    assert output(stub.ModelInfer(affine_request(), metadata=KEY), "y").tolist() == [[3, 5]]
    assert stub.ServerReady(service_pb2.ServerReadyRequest()).ready
    assert guarded.unary_unary("/grpc.health.v1.Health/Check")(b"")
    for metadata in ([], [("authorization", "Bearer wrong")]):
        assert {
            failure(stub.ModelInfer, affine_request(), metadata=metadata)[0],
            failure(stub.RepositoryIndex, service_pb2.RepositoryIndexRequest(), metadata=metadata)[0],
            failure(list, stub.ModelStreamInfer(iter([affine_request()]), metadata=metadata))[0],
        } == {"UNAUTHENTICATED"}


def test_open_calls_are_bounded_but_health_is_still_answered(guarded):
    stub = GRPCInferenceServiceStub(guarded)
    streams = [open_stream(stub, metadata=KEY) for _ in range(3)]
    for send, replies in streams:
        send(affine_request())
        next(replies)

    code, details = failure(stub.ModelInfer, affine_request(), metadata=KEY)
    assert (code, "max_connections" in details) == ("UNAVAILABLE", True)
    assert stub.ServerLive(service_pb2.ServerLiveRequest()).live
    for send, replies in streams:
        send(None)
        assert list(replies) == []


def test_large_messages_count_against_the_budget(guarded, gate):
    stub, x = GRPCInferenceServiceStub(guarded), np.zeros((1, 100_000))
    held = stub.ModelInfer.future(affine_request(x, wait_for=gate.path), metadata=KEY)
    wait_until(gate.is_reached)

    code, details = failure(stub.ModelInfer, affine_request(np.zeros((2, 100_000))), metadata=KEY)
    assert (code, "max_buffered_bytes" in details) == ("UNAVAILABLE", True)
    gate.open()
    held.result()


def test_a_call_that_never_sends_its_message_is_ended(guarded):
    nothing = queue.SimpleQueue()
    assert "stall_timeout" in failure(guarded.stream_unary(INFER), iter(nothing.get, None), metadata=KEY)[1]
    nothing.put(None)


def test_a_port_in_use_is_an_error_even_if_it_is_shared():
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        server = unbatch.Server(port=0, grpc_port=taken.getsockname()[1])
        with pytest.raises(LoadError, match=r"in use.*--grpc-port"), server:
            pass


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.delitem(sys.modules, "unbatch.api.grpc.server", raising=False)
    monkeypatch.setitem(sys.modules, "grpc", None)
    with (
        pytest.raises(LoadError, match=r"pip install '\.\[grpc\]'"),
        unbatch.Server(port=0, grpc_port=0),
    ):
        pass


def test_a_server_without_the_port_does_not_import_it():
    program = "import sys, unbatch.cli.serve, unbatch.api.routes.app; sys.exit('grpc' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_example_in_the_docs():
    assert "result" in run_examples("docs/grpc.md")


def test_a_stream_follows_versions_and_a_reload_and_is_drained_on_sigterm(gate, tmp_path):
    port, config = free_port(), tmp_path / "unbatch.toml"
    table = f'[models.m.versions.%d]\ntarget = "{MODELS}:affine"\n'
    config.write_text(table % 1)
    with (
        ServerProcess("--config", config, "--model-control", "--grpc-port", port) as server,
        grpc.insecure_channel(f"127.0.0.1:{port}") as channel,
    ):
        stub = GRPCInferenceServiceStub(channel)
        send, replies = open_stream(stub)
        watch = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
        next(watch)

        def request(version="", **given):
            message = affine_request(**given)
            message.model_name, message.model_version = "m", version
            return message

        def version_that_answers(version):
            send(request(version))
            return next(replies).infer_response.model_version

        assert version_that_answers("") == "1"
        config.write_text(table % 1 + table % 2)
        stub.RepositoryModelLoad(service_pb2.RepositoryModelLoadRequest(model_name="m"))
        assert (version_that_answers(""), version_that_answers("1")) == ("2", "1")
        upload = service_pb2.RepositoryModelLoadRequest(
            model_name="m", parameters={"file:1/model.py": {"bytes_param": b"1"}}
        )
        assert failure(stub.RepositoryModelLoad, upload)[0] == "INVALID_ARGUMENT"

        send(request(wait_for=gate.path))
        wait_until(gate.is_reached)
        server.process.send_signal(signal.SIGTERM)
        assert failure(list, watch)[0] == failure(stub.ModelInfer, request())[0] == "UNAVAILABLE"
        gate.open()

        assert output(next(replies).infer_response, "y").tolist() == [[3, 5]]
        assert failure(next, replies)[0] == "UNAVAILABLE"
        assert server.process.wait(30) == 0
        assert "Traceback" not in server.log
