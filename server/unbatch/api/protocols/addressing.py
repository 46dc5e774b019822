"""Finds the model of a request whose path doesn't name one."""

from collections.abc import Sequence

import msgspec

from unbatch_client.errors import InvalidArgument, brief
from unbatch_client.wire.codec import Buffer
from unbatch_client.wire.json_text import PARSE_ERRORS, parse_object


class _Addressed(msgspec.Struct, gc=False):
    model: str | None = None


_parse_address = msgspec.json.Decoder(_Addressed).decode


def usual_model_name(body: Buffer) -> str | None:
    """None if the body names no model, or needs `read_model_name`."""
    try:
        return _parse_address(body).model
    except PARSE_ERRORS:
        return None


def read_model_name(body: Buffer, max_json_depth: int) -> str | None:
    try:
        return _parse_address(body).model
    except PARSE_ERRORS:
        name = parse_object(body, max_json_depth).get("model")
    if not isinstance(name, str | None):
        raise InvalidArgument(f"'model' is {brief(name)}, but must be a name from /v1/models.")
    return name


def only_suitable(names: Sequence[str], need: str) -> str:
    """A request that names no model is for the one that suits its route. `need` says what that takes."""
    if not names:
        raise InvalidArgument(f"This route needs a model that can {need}, and the server has none.")
    if len(names) > 1:
        raise InvalidArgument(f"Several models suit this route, so give one as 'model': {', '.join(names)}.")
    return names[0]
