"""OpenAI's embeddings API, for any model from one string to one vector. See also openai_routes.py."""

import base64
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from unbatch.api import messages
from unbatch.api.messages import JSON_TYPE, Reply
from unbatch.api.plain_json import main_input, read_object, request_with, unpadded_rows, write_object
from unbatch.engine.answers import Outputs
from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch_client.codec import Buffer, Decoder
from unbatch_client.datatypes import Array
from unbatch_client.errors import InvalidArgument, NotFound, Unavailable, UnbatchError, brief

_OWN_FIELDS = ("model", "input", "encoding_format", "user")  # any other is a parameter
_TOKEN_COUNTS = "prompt_tokens"  # an output that the model may have; the server has no tokenizer
_QUICK_BASE64_ROWS = 256
_STARTED_AT = int(time.time())


class Wanted(msgspec.Struct, gc=False):
    """What the caller asked of the reply."""

    output: str
    rows: int
    in_base64: bool


def model_entry(model_name: str) -> dict[str, Any]:
    return {"id": model_name, "object": "model", "created": _STARTED_AT, "owned_by": "unbatch"}


def text_and_vector(signature: Signature) -> tuple[str, str] | None:
    """The names of the input and the output that this API would use, if the model suits it."""
    text = main_input(signature)
    vectors = [
        name for name, spec in signature.outputs.items() if spec.datatype.is_float and len(spec.dims) == 1
    ]
    if text in signature.string_inputs and not signature.inputs[text].dims and len(vectors) == 1:
        return text, vectors[0]
    return None


def read_model_name(body: Array, decoder: Decoder) -> str:
    name = read_object(body.data, None, decoder).get("model")
    if not isinstance(name, str):
        raise InvalidArgument(f"'model' is {brief(name)}, but must be a name from /v1/models.")
    return name


def decode(
    signature: Signature, body: Buffer, json_length: int | None, decoder: Decoder
) -> tuple[Request, Wanted]:
    names = text_and_vector(signature)
    if not names:
        raise InvalidArgument(
            f"Model {signature.name!r} doesn't turn one string into one float vector, so it gives no "
            f"embeddings. Call it at /v1/models/{signature.name}:predict."
        )
    text, vector = names
    message = read_object(body, json_length, decoder)
    texts = _read_texts(message.get("input"), decoder)
    encoding = message.get("encoding_format")
    if encoding not in (None, "float", "base64"):
        raise InvalidArgument(f"'encoding_format' is {brief(encoding)}, but must be 'float' or 'base64'.")
    parameters = {
        key: value for key, value in message.items() if key not in _OWN_FIELDS and value is not None
    }
    if "dimensions" in parameters and "dimensions" not in signature.parameters:
        _check_dimensions(signature, vector, parameters.pop("dimensions"))
    return request_with(signature, {text: texts}, parameters), Wanted(
        vector, len(texts), encoding == "base64"
    )


def is_binary(context: Wanted, output_name: str) -> bool:
    return output_name != context.output or (context.in_base64 and context.rows <= _QUICK_BASE64_ROWS)


def encode(signature: Signature, context: Wanted, outputs: Outputs) -> tuple[bytes, Sequence[Buffer]]:
    data = [
        {"object": "embedding", "index": at, "embedding": _base64(row) if context.in_base64 else row.tolist()}
        for at, row in enumerate(unpadded_rows(signature, outputs, context.output))
    ]
    tokens = int(outputs[_TOKEN_COUNTS].sum()) if _TOKEN_COUNTS in outputs else 0
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return JSON_TYPE, [
        write_object({"object": "list", "model": signature.name, "data": data, "usage": usage})
    ]


def error_reply(error: UnbatchError) -> Reply:
    details = {
        "message": str(error),
        "type": "invalid_request_error" if error.status < 500 else "server_error",
        "param": None,
        "code": "model_not_found" if isinstance(error, NotFound) else None,
    }
    reply = messages.error_reply(error, {"error": details})
    if not isinstance(error, Unavailable):
        # The client would run a failing request three times, and wait for three deadlines.
        reply.header_lines += b"x-should-retry: false\r\n"
    return reply


def _read_texts(value: object, decoder: Decoder) -> list[str]:
    texts = [value] if isinstance(value, str) else value
    if isinstance(texts, list) and texts:
        if isinstance(texts[0], int | list):
            raise InvalidArgument(
                "'input' holds token arrays, which are not supported. Send the text itself."
            )
        decoder.check_string_count(len(texts))
        if all(isinstance(text, str) for text in texts):
            return texts
    raise InvalidArgument(
        f"'input' is {brief(value)}, but must be a string or a list of one or more strings."
    )


def _check_dimensions(signature: Signature, vector: str, dimensions: object) -> None:
    spec = signature.outputs[vector]
    if type(dimensions) is not int or (dimensions,) != spec.dims:
        raise InvalidArgument(
            f"'dimensions' is {brief(dimensions)}, but model {signature.name!r} gives {spec} and has no "
            "parameter of that name. Leave it out."
        )


def _base64(vector: Array) -> str:
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()  # clients read nothing but float32
