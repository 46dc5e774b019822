"""OpenAI's embeddings API."""

import binascii
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from unbatch.api.http.messages import Replies, Reply, error_reply, json_replies
from unbatch.api.protocols.json_values import joined_by_request, template_text, unpadded_rows
from unbatch.api.protocols.tf_values import tensor_rows
from unbatch.api.protocols.vectors import VectorCodec
from unbatch.batching.unbatch import Answer
from unbatch.core.rows import BatchIndex
from unbatch.models.signature import Signature
from unbatch_client.errors import InvalidArgument, NotFound, Unavailable, UnbatchError, brief
from unbatch_client.wire.codec import Decoder
from unbatch_client.wire.datatypes import Array

EMBEDDINGS_PATH = "/v1/embeddings"

_QUICK_BASE64_ROWS = 256
_STARTED_AT = int(time.time())
_ENTRY = b'{"object":"embedding","index":%d,"embedding":%b}'


class ReplyOptions(msgspec.Struct, frozen=True, gc=False):
    in_base64: bool
    has_many_rows: bool


def model_entry(model_name: str) -> dict[str, Any]:
    return {"id": model_name, "object": "model", "created": _STARTED_AT, "owned_by": "unbatch"}


def error_body(error: UnbatchError) -> dict[str, Any]:
    details = {
        "message": str(error),
        "type": "invalid_request_error" if error.status < 500 else "server_error",
        "param": None,
        "code": "model_not_found" if isinstance(error, NotFound) else None,
    }
    return {"error": details}


class Embeddings(VectorCodec[ReplyOptions]):
    input_field = "input"
    own_fields = frozenset({"model", "input", "encoding_format", "user"})

    def __init__(self, signature: Signature, decoder: Decoder) -> None:
        super().__init__(signature, decoder)
        start = template_text({"object": "list", "model": signature.name})[:-1]
        self._template = start + b',"data":[%b],"usage":{"prompt_tokens":%d,"total_tokens":%d}}'

    def encode(
        self, outputs: Answer, index: BatchIndex, options: ReplyOptions, body_ids: Sequence[str | None]
    ) -> Replies:
        vectors = unpadded_rows(self.signature, outputs, self._vector)
        texts = _base64_rows(vectors) if options.in_base64 else tensor_rows(self._vector, vectors)
        if len(texts) == len(index):
            positions = [0] * len(index)
        else:
            positions = [position for _, start, end in index for position in range(end - start)]
        entries = joined_by_request(list(map(_ENTRY.__mod__, zip(positions, texts, strict=True))), index)
        tokens = self._token_counts(outputs, index)
        return json_replies(list(map(self._template.__mod__, zip(entries, tokens, tokens, strict=True))))

    def is_binary(self, options: ReplyOptions, output_name: str) -> bool:
        return output_name != self._vector or (options.in_base64 and not options.has_many_rows)

    @staticmethod
    def error_reply(error: UnbatchError) -> Reply:
        status, header_lines, body = error_reply(error, error_body(error))
        if not isinstance(error, Unavailable):
            # The client would run a failing request three times, and wait for three deadlines.
            header_lines += b"x-should-retry: false\r\n"
        return Reply(status, header_lines, body)

    def _read_options(self, message: dict[str, Any], rows: int) -> tuple[dict[str, Any] | None, ReplyOptions]:
        encoding = message.get("encoding_format")
        if encoding not in (None, "float", "base64"):
            raise InvalidArgument(f"'encoding_format' is {brief(encoding)}, but must be 'float' or 'base64'.")
        parameters = None if self.own_fields.issuperset(message) else self._read_parameters(message)
        return parameters, ReplyOptions(encoding == "base64", rows > _QUICK_BASE64_ROWS)


def _base64_rows(vectors: Array | list[Array]) -> list[bytes]:
    # Clients read nothing but float32.
    return [b'"%b"' % binascii.b2a_base64(row.astype("<f4").data, newline=False) for row in vectors]
