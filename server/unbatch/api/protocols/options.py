"""Parameters in a URL's query, those that mean nothing to a model, and options in the wrong place.

Proxies and clients add keys of their own to queries and bodies, so a key that means nothing to us is
ignored. One that was plainly meant to change the answer is refused, as ignoring it would give a wrong one.
"""

import difflib
from collections.abc import Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from unbatch.models.parameters import SEQUENCE_PARAMETERS
from unbatch.models.signature import Signature
from unbatch_client.errors import InvalidArgument, brief

COUNTS = ("timeout_micros", "priority")
URGENCIES = ("timeout", *COUNTS)  # the first is Triton's, and is only read in a body
TIMEOUT = b"timeout-micros"  # the header
_HINTS = ("content_type", "headers")  # MLServer's. A model's inputs already have their types.
_KEEP = "surrogateescape"  # bytes that aren't UTF-8 are an error only in a parameter
_MAX_QUERY_FIELDS = 256
_MAX_KEYS_COMPARED = 32
_MAX_NAME_CHARS = 64
_BOOLEANS = {"true": True, "1": True, "": True, "false": False, "0": False}


def without_hints(signature: Signature, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out what clients send unasked, and what asks for nothing: a null, or Triton's "no sequence"."""
    return {
        name: value
        for name, value in parameters.items()
        if value is not None
        and (
            name in signature.parameters
            or not (
                name in _HINTS or name.startswith("triton_") or (name in SEQUENCE_PARAMETERS and not value)
            )
        )
    }


def read_query(signature: Signature, query: bytes) -> dict[str, Any]:
    try:
        pairs = parse_qsl(query.decode(errors=_KEEP), True, errors=_KEEP, max_num_fields=_MAX_QUERY_FIELDS)
    except ValueError as error:
        raise InvalidArgument(f"The URL's query can't be read: {error}.") from None
    return read_texts(signature, pairs, "URL")


def read_texts(signature: Signature, pairs: list[tuple[str, str]], place: str) -> dict[str, Any]:
    """Parameters that come as text, each read as its declared type. A list repeats its name."""
    parameters: dict[str, Any] = {}
    for name, text in pairs:
        if name in signature.parameters and text != text.encode(errors="replace").decode():
            raise InvalidArgument(f"In the {place}, parameter {name!r} is not UTF-8.")
        if name in signature.parameters and signature.parameters[name].is_list:
            if name in parameters:
                continue  # its first text brought them all
            texts = [text for key, text in pairs if key == name]
            is_json = len(texts) == 1 and text.startswith("[")  # validation reads that
            parameters[name] = text if is_json else [_from_text(signature, name, each) for each in texts]
        elif name in parameters:
            raise InvalidArgument(f"The {place} gives the parameter {name!r} twice.")
        elif name in signature.parameters or name in COUNTS:
            parameters[name] = _from_text(signature, name, text)
        elif name == "stream" and _BOOLEANS.get(text.lower(), True):
            raise _no_streaming()
        elif meant := _resembled(name[:_MAX_NAME_CHARS], *signature.parameters, *COUNTS):
            raise InvalidArgument(
                f"The {place} has {brief(name)}, which is not a parameter. Did you mean {meant!r}?"
            )
    return parameters


def check_unknown_keys(signature: Signature, message: Mapping[str, Any], known: tuple[str, ...]) -> None:
    """Of a body that keeps its parameters under "parameters"."""
    unknown = [key for key in message if key not in known and message[key] is not None]
    for at, key in enumerate(unknown):
        if key in signature.parameters or key in COUNTS:
            raise InvalidArgument(f'{key!r} is a parameter, so it belongs in "parameters": {{"{key}": ...}}.')
        if key == "stream" and message[key]:
            raise _no_streaming()
        is_misspelt = at < _MAX_KEYS_COMPARED and _resembled(key[:_MAX_NAME_CHARS], "parameters", "params")
        if is_misspelt and message[key]:
            raise InvalidArgument(f"The body has {brief(key)}. Did you mean 'parameters'?")


def _no_streaming() -> InvalidArgument:
    return InvalidArgument(
        "'stream' is not supported here. It needs a streaming model, "
        "at :predict, /infer?stream=true or /generate_stream."
    )


@lru_cache(maxsize=1024)
def _resembled(name: str, *known: str) -> str | None:
    by_letters = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name.lower(), by_letters, n=1, cutoff=0.8)
    return by_letters[close[0]] if close else None


def _from_text(signature: Signature, name: str, text: str) -> object:
    """Text that can't be read as the parameter's type stays text, and validation then refuses it."""
    spec = signature.parameters.get(name)
    if spec and (spec.kind is str or text in spec.choices):
        return text
    if spec and (spec.kind is bool or {type(choice) for choice in spec.choices} == {bool}):
        return _BOOLEANS.get(text.lower(), text)
    try:
        return msgspec.json.decode(text, type=bool | int | float)
    except msgspec.DecodeError:
        return text
