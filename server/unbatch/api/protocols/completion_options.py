"""The options of OpenAI's completions. Each becomes a parameter, so one that the model lacks is refused."""

from typing import Any

import msgspec

from unbatch.api.protocols.tasks import read_flag
from unbatch.models.signature import Signature
from unbatch_client.errors import InvalidArgument, brief

_LENGTH_NAMES = ("max_tokens", "max_completion_tokens", "max_new_tokens")
# Values that ask for nothing. Clients send them unasked, so they need no parameter.
_NEUTRAL = {
    "n": 1,
    "best_of": 1,
    "top_p": 1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "echo": False,
    "logprobs": False,
    "store": False,
    "logit_bias": {},
    "stop": [],
    "tools": [],
    "tool_choice": "none",
    "response_format": {"type": "text"},
}


class ReplyOptions(msgspec.Struct, frozen=True, gc=False):
    as_events: bool
    with_usage_event: bool


def read_reply_options(message: dict[str, Any]) -> ReplyOptions:
    given = {} if message.get("stream_options") is None else message["stream_options"]
    if not isinstance(given, dict) or any(given[name] for name in given.keys() - {"include_usage"}):
        raise InvalidArgument(f"'stream_options' is {brief(given)}, but may only have 'include_usage'.")
    return ReplyOptions(
        read_flag(message, "stream", default=False), read_flag(given, "include_usage", default=False)
    )


def read_parameters(signature: Signature, options: dict[str, Any]) -> dict[str, Any]:
    known = signature.parameters
    parameters = {
        name: value
        for name, value in options.items()
        if value is not None and (name in known or not _asks_nothing(name, value))
    }
    if own_name := next((name for name in _LENGTH_NAMES if name in known), None):
        for name in _LENGTH_NAMES:
            if name in parameters and name not in known:
                length = parameters.pop(name)
                if own_name in parameters and parameters[own_name] != length:
                    raise InvalidArgument(f"{name!r} and {own_name!r} differ. Give only one of them.")
                parameters[own_name] = length
    if "stop" in parameters and "stop" in known:
        match parameters["stop"]:  # a caller may give a string or a list, whichever the model takes
            case str(stop) if known["stop"].is_list:
                parameters["stop"] = [stop]
            case [stop] if not known["stop"].is_list:
                parameters["stop"] = stop
            case [] if not known["stop"].is_list:
                del parameters["stop"]
    return parameters


def _asks_nothing(name: str, value: object) -> bool:
    if name not in _NEUTRAL:
        return name == "user"  # which only says who is calling
    # False equals 0, but `logprobs: 0` asks for the chosen tokens' own.
    return value == _NEUTRAL[name] and isinstance(value, bool) == isinstance(_NEUTRAL[name], bool)
