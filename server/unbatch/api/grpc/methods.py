"""Every method that is served, by its path."""

from typing import Any, NamedTuple

from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest

from unbatch.api.grpc.codec import MessageCodec
from unbatch.api.grpc.decoupled import StreamInfer
from unbatch.api.grpc.infer import Infer
from unbatch.api.grpc.messages import POOL, SERVICES, message_class
from unbatch.api.grpc.predict import Predict
from unbatch_client.errors import UnbatchError, brief

_CODECS: dict[str, type[MessageCodec]] = {
    "ModelInfer": Infer,
    "ModelStreamInfer": StreamInfer,
    "Predict": Predict,
}
_PROBES = ("ServerLive", "ServerReady", "Check", "Watch")


class Method(NamedTuple):
    name: str
    request_type: Any
    reply_type: Any
    streams: bool
    codec: type[MessageCodec] | None = None  # if it is inference
    is_probe: bool = False  # it needs no API key


class Unimplemented(UnbatchError):
    status = 501


METHODS = {
    f"/{service}/{method.name}".encode(): Method(
        method.name,
        message_class(method.input_type.full_name),
        message_class(method.output_type.full_name),
        method.server_streaming,
        _CODECS.get(method.name),
        method.name in _PROBES,
    )
    for service in SERVICES
    for method in POOL.FindServiceByName(service).methods
} | {
    # The two versions differ only in name.
    b"/grpc.reflection.%b.ServerReflection/ServerReflectionInfo" % version: Method(
        "ServerReflectionInfo", ServerReflectionRequest, None, streams=True
    )
    for version in (b"v1", b"v1alpha")
}


def unknown_method(path: bytes) -> Unimplemented:
    return Unimplemented(
        f"The method {brief(path.decode('latin-1'))} is not supported. Reflection lists those that are."
    )
