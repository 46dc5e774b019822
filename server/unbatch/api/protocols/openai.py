"""OpenAI's embeddings API, for any model from one string to one vector."""

import binascii
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from unbatch.api.http.messages import HttpRequest, Replies, Reply, error_reply, json_replies
from unbatch.api.protocols.codec import JSON_LENGTH, Codec, refuse_binary
from unbatch.api.protocols.json_values import template_text, unpadded_rows
from unbatch.api.protocols.packing import pack_values
from unbatch.api.protocols.tf_values import tensor_rows
from unbatch.batching.unbatch import Answer
from unbatch.core.rows import BatchIndex, scatter
from unbatch.models.request import Layout, Request, Values
from unbatch.models.signature import Signature
from unbatch.models.validation import convert_inputs
from unbatch_client.errors import InvalidArgument, NotFound, Unavailable, UnbatchError, brief
from unbatch_client.wire.codec import Buffer, Decoder
from unbatch_client.wire.datatypes import Array
from unbatch_client.wire.json_text import PARSE_ERRORS, parse_object

EMBEDDINGS_PATH = "/v1/embeddings"

_OWN_FIELDS = frozenset({"model", "input", "encoding_format", "user"})  # any other is a parameter
_TOKEN_COUNTS = "prompt_tokens"  # an output that the model may have; the server has no tokenizer
_QUICK_BASE64_ROWS = 256
_STARTED_AT = int(time.time())
_ENTRY = b'{"object":"embedding","index":%d,"embedding":%b}'


class _Addressed(msgspec.Struct, gc=False):
    model: str


_parse_address = msgspec.json.Decoder(_Addressed).decode
# Text that this has read is valid Unicode, and needs no other check.
_parse_exact = msgspec.json.Decoder(dict[str, str | list[str] | int | float | bool | None]).decode


class ReplyOptions(msgspec.Struct, frozen=True, gc=False):
    in_base64: bool
    has_many_rows: bool


def model_entry(model_name: str) -> dict[str, Any]:
    return {"id": model_name, "object": "model", "created": _STARTED_AT, "owned_by": "unbatch"}


def text_and_vector(signature: Signature) -> tuple[str, str] | None:
    """The names of the input and the output that this API would use, if the model suits it."""
    text = signature.main_input
    vectors = [
        name for name, spec in signature.outputs.items() if spec.datatype.is_float and len(spec.dims) == 1
    ]
    if text in signature.string_inputs and not signature.inputs[text].dims and len(vectors) == 1:
        return text, vectors[0]
    return None


def read_model_name(body: Buffer, max_json_depth: int) -> str:
    try:
        return _parse_address(body).model
    except PARSE_ERRORS:
        name = parse_object(body, max_json_depth).get("model")
    if not isinstance(name, str):
        raise InvalidArgument(f"'model' is {brief(name)}, but must be a name from /v1/models.")
    return name


class Embeddings(Codec[ReplyOptions]):
    def __init__(self, signature: Signature, decoder: Decoder) -> None:
        super().__init__(signature, decoder)
        self._text, self._vector = text_and_vector(signature) or ("", "")
        start = template_text({"object": "list", "model": signature.name})[:-1]
        self._template = start + b',"data":[%b],"usage":{"prompt_tokens":%d,"total_tokens":%d}}'

    def encode(
        self, outputs: Answer, index: BatchIndex, options: ReplyOptions, body_ids: Sequence[str | None]
    ) -> Replies:
        vectors = unpadded_rows(self.signature, outputs, self._vector)
        texts = _base64_rows(vectors) if options.in_base64 else tensor_rows(self._vector, vectors)
        tokens = [0] * len(index)
        if _TOKEN_COUNTS in outputs and _TOKEN_COUNTS not in self.signature.varying_outputs:
            axis = self.signature.outputs[_TOKEN_COUNTS].batch_axis
            tokens = [int(own.sum()) for own in scatter(outputs[_TOKEN_COUNTS], index, axis).values()]
        return json_replies(
            [
                self._template % (b",".join(map(_ENTRY.__mod__, enumerate(own))), count, count)
                for own, count in zip(scatter(texts, index).values(), tokens, strict=True)
            ]
        )

    def is_binary(self, options: ReplyOptions, output_name: str) -> bool:
        return output_name != self._vector or (options.in_base64 and not options.has_many_rows)

    @staticmethod
    def error_reply(error: UnbatchError) -> Reply:
        details = {
            "message": str(error),
            "type": "invalid_request_error" if error.status < 500 else "server_error",
            "param": None,
            "code": "model_not_found" if isinstance(error, NotFound) else None,
        }
        status, header_lines, body = error_reply(error, {"error": details})
        if not isinstance(error, Unavailable):
            # The client would run a failing request three times, and wait for three deadlines.
            header_lines += b"x-should-retry: false\r\n"
        return Reply(status, header_lines, body)

    def _decode_exact(self, https: Sequence[HttpRequest]) -> list[tuple[Request, ReplyOptions]]:
        messages = [_parse_exact(http.body) for http in https if JSON_LENGTH not in http.headers]
        texts = [self._read_texts(message.get("input")) for message in messages]
        packings = self._packings.of({self._text: [(len(own),) for own in texts]})
        inputs: list[dict[str, Values]] = [{} for _ in https]
        pack_values(self._text, packings, texts, inputs)
        return list(map(self._with_options, https, messages, inputs, [each.layout for each in packings]))

    def _decode_any(self, http: HttpRequest) -> tuple[Request, ReplyOptions]:
        signature = self.signature
        if not self._text:
            raise InvalidArgument(
                f"Model {signature.name!r} doesn't turn one string into one float vector, so it gives no "
                f"embeddings. Call it at /v1/models/{signature.name}:predict."
            )
        refuse_binary(http)
        message = parse_object(http.body, self.decoder.max_json_depth)
        texts = self._read_texts(message.get("input"))
        return self._with_options(http, message, *convert_inputs(signature, {self._text: texts}))

    def _with_options(
        self, http: HttpRequest, message: dict[str, Any], inputs: dict[str, Values], layout: Layout
    ) -> tuple[Request, ReplyOptions]:
        encoding = message.get("encoding_format")
        if encoding not in (None, "float", "base64"):
            raise InvalidArgument(f"'encoding_format' is {brief(encoding)}, but must be 'float' or 'base64'.")
        parameters = None if _OWN_FIELDS.issuperset(message) else self._read_parameters(message)
        options = ReplyOptions(encoding == "base64", layout.rows > _QUICK_BASE64_ROWS)
        return self._request(http, inputs, layout, parameters), options

    def _read_texts(self, value: object) -> list[str]:
        if isinstance(value, str):
            return [value]
        if isinstance(value, list) and value:
            if isinstance(value[0], int | list):
                raise InvalidArgument(
                    "'input' holds token arrays, which are not supported. Send the text itself."
                )
            self.decoder.check_string_count(len(value))
            if set(map(type, value)) == {str}:
                return value
        raise InvalidArgument(
            f"'input' is {brief(value)}, but must be a string or a list of one or more strings."
        )

    def _read_parameters(self, message: dict[str, Any]) -> dict[str, Any]:
        signature = self.signature
        parameters = {
            key: value for key, value in message.items() if key not in _OWN_FIELDS and value is not None
        }
        if "dimensions" in parameters and "dimensions" not in signature.parameters:
            dimensions, spec = parameters.pop("dimensions"), signature.outputs[self._vector]
            if type(dimensions) is not int or (dimensions,) != spec.dims:
                raise InvalidArgument(
                    f"'dimensions' is {brief(dimensions)}, but model {signature.name!r} gives {spec} and has "
                    "no parameter of that name. Leave it out."
                )
        return parameters


def _base64_rows(vectors: Array | list[Array]) -> list[bytes]:
    # Clients read nothing but float32.
    return [b'"%b"' % binascii.b2a_base64(row.astype("<f4").data, newline=False) for row in vectors]
