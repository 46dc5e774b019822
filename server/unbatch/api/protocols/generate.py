"""Triton's generate extension: one example as a flat object, answered with another, or with events."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import msgspec

from unbatch.api.http.messages import HttpRequest, Replies, json_replies
from unbatch.api.protocols.codec import Codec, refuse_binary
from unbatch.api.protocols.json_values import template_text, unpadded_rows
from unbatch.api.protocols.packing import NotExact
from unbatch.api.protocols.streaming import EVENT, EVENT_STREAM, ChunkEncoder, Progress, Streamed
from unbatch.api.protocols.tasks import read_flag
from unbatch.api.protocols.tf_values import read_tensor, tensor_rows
from unbatch.batching.unbatch import Answer
from unbatch.core.rows import BatchIndex
from unbatch.models.request import Request
from unbatch.models.spec import TensorSpec
from unbatch.models.validation import convert_inputs
from unbatch_client.errors import InvalidArgument, UnbatchError, brief
from unbatch_client.wire.datatypes import Array
from unbatch_client.wire.json_rows import json_example
from unbatch_client.wire.json_text import parse_object


class Generate(Codec[Any]):
    sends_events: ClassVar[bool] = False

    def encode(
        self, outputs: Answer, index: BatchIndex, options: Any, body_ids: Sequence[str | None]
    ) -> Replies:
        signature = self.signature
        ids = [b"" if id is None else b'"id":%b,' % msgspec.json.encode(id) for id in body_ids]
        columns = [
            tensor_rows(name, _flat(unpadded_rows(signature, outputs, name))) for name in signature.outputs
        ]
        return json_replies(list(map(self._template.__mod__, zip(ids, *columns, strict=True))))

    @cached_property
    def _template(self) -> bytes:
        names = template_text({"model_name": self.signature.name, "model_version": self.signature.version})
        outputs = [template_text(name) + b":%b" for name in self.signature.outputs]
        return b"{%b" + b",".join([names[1:-1], *outputs]) + b"}"

    def _decode_exact(self, https: Sequence[HttpRequest]) -> list[tuple[Request, Any]]:
        raise NotExact

    def _decode_any(self, http: HttpRequest) -> tuple[Request, Any]:
        refuse_binary(http)
        signature, message = self.signature, parse_object(http.body, self.decoder.max_json_depth)
        if not isinstance(nested := message.pop("parameters", None) or {}, dict):
            raise InvalidArgument(f"'parameters' is {brief(nested)}, but must be an object.")
        for key in message.keys() & nested.keys():
            raise InvalidArgument(f"The body gives {brief(key)} twice.")
        given = message | nested
        inputs = {
            name: self._read_example(name, given.pop(name)) for name in signature.inputs if name in given
        }
        body_id = None if "id" in signature.parameters else given.pop("id", None)
        if not isinstance(body_id, str | None):
            raise InvalidArgument(f"'id' is {brief(body_id)}, but must be a string.")

        # Callers of Triton's LLM backends say here too whether they want chunks.
        flags = {} if "stream" in signature.parameters else {"stream": given.pop("stream", None)}
        wants_chunks = read_flag(flags, "stream", default=self.sends_events)
        if wants_chunks and not self.sends_events:
            raise InvalidArgument("'stream' is true, but this reply comes whole. Use /generate_stream.")
        parameters = {key: value for key, value in given.items() if value is not None}
        request = self._request(http, *convert_inputs(signature, inputs), parameters, body_id)
        return request, Streamed(self._events, None) if wants_chunks and signature.streams else None

    def _read_example(self, name: str, value: object) -> Array | None:
        spec = self.signature.inputs[name]
        if value is None and name in self.signature.defaults:
            return None
        try:
            if spec.datatype.is_json:
                return json_example(value)
            return _shaped(read_tensor(value, spec.datatype, self.decoder), spec)
        except ValueError as error:
            raise InvalidArgument(f"Input {name!r} {error}.") from None

    @cached_property
    def _events(self) -> ChunkEncoder:
        return _Events(Generate(self.signature.chunk, self.decoder))


class GenerateStream(Generate):
    sends_events = True

    def encode(
        self, outputs: Answer, index: BatchIndex, options: Any, body_ids: Sequence[str | None]
    ) -> Replies:
        """A whole reply is a stream of one event."""
        bodies = super().encode(outputs, index, options, body_ids).bodies
        return Replies([EVENT_STREAM] * len(bodies), list(map(EVENT.__mod__, bodies)))


class _Events(ChunkEncoder):
    breaks_off = False  # Triton's callers look for the error's event

    def error(self, error: UnbatchError, options: Any, stream: Progress) -> bytes:
        return EVENT % msgspec.json.encode({"error": str(error)})


def _shaped(array: Array, spec: TensorSpec) -> Array:
    """A scalar or a flat list fills the fixed sizes, and the last named one takes what is left."""
    if spec.fits_row(array.shape):
        return array
    shape = list(spec.row_shape({}, unknown=1))
    if named := [at for at, dim in enumerate(spec.dims) if isinstance(dim, str)]:
        shape[named[-1]] = array.size // max(math.prod(shape), 1)
    if array.ndim > 1 or array.size != math.prod(shape):
        raise ValueError(f"has shape {list(array.shape)}, but must hold one example of {spec}")
    return array.reshape(shape)


def _flat(rows: Array | list[Array]) -> Array | list[Array]:
    """Each row as a flat list, or as a scalar if it has one element."""
    if isinstance(rows, list):
        return [row.reshape(() if row.size == 1 else row.size) for row in rows]
    size = math.prod(rows.shape[1:])
    return rows.reshape((len(rows),) if size == 1 else (len(rows), size))
