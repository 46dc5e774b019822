"""ModelStreamInfer's messages. A streaming model sends one for each chunk, as Triton's decoupled ones do."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import asdict

from unbatch.api.grpc.codec import Address
from unbatch.api.grpc.fields import field_start
from unbatch.api.grpc.infer import Infer
from unbatch.api.grpc.messages import message_class
from unbatch.api.grpc.status import joined
from unbatch.api.http.messages import HttpRequest, Replies
from unbatch.api.protocols.streaming import ChunkEncoder, Progress, Streamed
from unbatch.api.protocols.v2_replies import ReplyOptions
from unbatch.batching.unbatch import Answer
from unbatch.core.rows import BatchIndex
from unbatch.models.request import Layout, Request, Values
from unbatch_client.errors import UnbatchError
from unbatch_client.wire.codec import InferRequest

_Response = message_class("inference.ModelInferResponse")
_StreamResponse = message_class("inference.ModelStreamInferResponse")

_INFER_RESPONSE = 2  # a field's number
_FINAL_FLAGS = [
    _Response(parameters={"triton_final_response": {"bool_param": is_final}}).SerializeToString()
    for is_final in (False, True)
]


class _ChunkOptions(ReplyOptions, frozen=True):
    ends_with_empty_reply: bool = False


class StreamInfer(Infer):
    def _with_options(
        self, http: HttpRequest, message: InferRequest[Any], inputs: dict[str, Values], layout: Layout
    ) -> tuple[Request, Any]:
        if not self.signature.streams:
            return super()._with_options(http, message, inputs, layout)
        wants_ending = bool((message.parameters or {}).get("triton_enable_empty_final_response"))
        request, options = self._chunks._with_options(http, message, inputs, layout)
        return request, Streamed(
            self._encoder, _ChunkOptions(**asdict(options), ends_with_empty_reply=wants_ending)
        )

    @cached_property
    def _chunks(self) -> Infer:
        return Infer(self.signature.chunk, self.decoder)

    @cached_property
    def _encoder(self) -> ChunkEncoder:
        return _Chunks(self._chunks)


class _Chunks(ChunkEncoder):
    def encode(self, chunks: Answer, index: BatchIndex, options: Any, streams: Sequence[Progress]) -> Replies:
        lines, replies = self.codec.encode(chunks, index, options, [each.body_id for each in streams])
        bodies = [
            stream_reply(joined(reply), is_final=stream.has_ended and not options.ends_with_empty_reply)
            for reply, stream in zip(replies, streams, strict=True)
        ]
        return Replies(lines, bodies)

    def end(self, options: Any, stream: Progress) -> bytes:
        signature = self.codec.signature
        request = Address(signature.name, signature.version, stream.body_id or "")
        return empty_reply(request) if options.ends_with_empty_reply else b""

    def error(self, error: UnbatchError, options: Any, stream: Progress) -> bytes:
        """The call makes its own message of this, as of any error."""
        return msgspec.json.encode({"error": str(error), "status": error.status})


def stream_reply(reply: bytes, *, is_final: bool) -> bytes:
    """A ModelInferResponse, as ModelStreamInfer sends it."""
    flag = _FINAL_FLAGS[is_final]
    return b"".join([field_start(_INFER_RESPONSE, len(reply) + len(flag)), reply, flag])


def empty_reply(request: Address, error_text: str = "") -> bytes:
    """A request's last message, with no outputs."""
    reply = _Response(model_name=request.name, model_version=request.version, id=request.id)
    error: bytes = _StreamResponse(error_message=error_text).SerializeToString()
    return error + stream_reply(reply.SerializeToString(), is_final=True)
