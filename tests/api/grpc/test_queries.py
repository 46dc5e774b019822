"""The methods that aren't inference."""

from pathlib import Path

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.json_format import ParseDict
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from grpc_tools import protoc
from tritonclient.grpc import model_config_pb2, service_pb2

from tests.api.grpc.calling import AFFINE, affine_request, failure
from unbatch.api.grpc import messages

SERVING, SERVICE_UNKNOWN = b"\x08\x01", b"\x08\x03"


def test_health_and_metadata(client):
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready(AFFINE, "1")
    assert not client.is_model_ready("nope") and not client.is_model_ready(AFFINE, "2")
    assert client.get_server_metadata().name == "unbatch"
    (x,) = client.get_model_metadata(AFFINE).inputs
    assert (x.name, x.datatype, x.shape) == ("x", "FP32", [-1, -1])


@pytest.mark.parametrize("model", [AFFINE, "echo", "countdown"])
def test_config_and_statistics_lose_nothing_that_http_gives(client, stub, http, model):
    stub.ModelInfer(affine_request())
    config, stats = (http.get(f"/v2/models/{model}/{route}").json() for route in ("config", "stats"))

    assert client.get_model_config(model).config == ParseDict(config, model_config_pb2.ModelConfig())
    assert client.get_inference_statistics(model) == ParseDict(stats, service_pb2.ModelStatisticsResponse())
    assert client.get_model_config(model).config.model_transaction_policy.decoupled == (model == "countdown")


def test_all_the_models_are_listed(client):
    index = {each.name: each.state for each in client.get_model_repository_index().models}
    assert index == {each.name: "READY" for each in client.get_inference_statistics().model_stats}
    assert len(index) == 3


@pytest.mark.parametrize("name", ["", "nope", "echo/config", "stats", "../health/live"])
def test_a_name_leads_only_to_a_model(stub, name):
    assert failure(stub.ModelMetadata, service_pb2.ModelMetadataRequest(name=name))[0] == "NOT_FOUND"


def test_a_method_that_we_lack_is_named(stub):
    code, details = failure(stub.SystemSharedMemoryStatus, service_pb2.SystemSharedMemoryStatusRequest())
    assert (code, "SystemSharedMemoryStatus" in details) == ("UNIMPLEMENTED", True)


def test_the_health_service(channel):
    check = channel.unary_unary("/grpc.health.v1.Health/Check")
    watch = channel.unary_stream("/grpc.health.v1.Health/Watch")

    assert check(b"") == check(b"\x0a\x04live") == next(watch(b"")) == SERVING
    assert failure(check, b"\x0a\x04nope")[0] == "NOT_FOUND"
    assert next(watch(b"\x0a\x04nope")) == SERVICE_UNKNOWN


def test_reflection(channel):
    database = ProtoReflectionDescriptorDatabase(channel)
    services = map(DescriptorPool(database).FindServiceByName, database.get_services())
    assert {"ModelInfer", "Predict", "Check"} < {method.name for each in services for method in each.methods}


def test_the_descriptors_were_compiled_from_the_definitions(tmp_path):
    folder, built_in = Path(messages.__file__).with_name("protos"), Path(protoc.__file__).with_name("_proto")
    sources = sorted(path.name for path in folder.glob("*.proto"))
    assert protoc.main(["protoc", f"-I{folder}", f"-I{built_in}", f"-o{tmp_path}/fresh", *sources]) == 0

    fresh, kept = (
        [file for file in FileDescriptorSet.FromString(path.read_bytes()).file if file.name in sources]
        for path in (tmp_path / "fresh", folder / "descriptors.binpb")
    )
    assert fresh == kept, "Run `make protos`."
