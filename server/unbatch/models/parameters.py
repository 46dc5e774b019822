"""Per-request parameters: the keyword-only arguments of a model's call."""

import contextlib
import inspect
import json
import sys
import types
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from unbatch_client.errors import InvalidArgument, brief

PROTOCOL_PARAMETERS = frozenset({"timeout", "timeout_micros", "priority", "binary_data_output"})
SEQUENCE_PARAMETERS = frozenset({"sequence_id", "sequence_start", "sequence_end"})
_KINDS = (bool, int, float, str)


@dataclass(frozen=True)
class ParameterSpec:
    name: str
    kind: type | None  # None for a Literal
    choices: tuple[Any, ...] = ()
    required: bool = False
    default: Any = None
    is_list: bool = False  # of such values

    @classmethod
    def of(cls, argument: inspect.Parameter, function: Callable[..., Any]) -> "ParameterSpec":
        name = argument.name
        if name in PROTOCOL_PARAMETERS | SEQUENCE_PARAMETERS:
            raise ValueError(f"The parameter name {name!r} belongs to the protocol. Rename it.")
        required = argument.default is argument.empty
        default = None if required else argument.default
        kind = _without_none(declared_type(argument, function))
        item_kind = _item_type(kind, default)
        is_list = item_kind is not None
        kind = item_kind if is_list else kind
        choices = typing.get_args(kind) if typing.get_origin(kind) is Literal else ()
        defaults: list[Any] = list(default) if is_list and isinstance(default, list | tuple) else [default]
        if not (kind in _KINDS or choices) or any(
            type(value) not in _KINDS for value in (*choices, *defaults) if value is not None
        ):
            raise ValueError(
                f"The parameter {name!r} must be a bool, int, float, str or Literal, or a list of one."
            )
        if default is not None:
            defaults = list(map(float, defaults)) if kind is float else defaults
            default = defaults if is_list else defaults[0]
        return cls(name, None if choices else kind, choices, required, default, is_list)

    def check(self, value: object) -> object:
        if not self.is_list:
            return self._check_item(value, "is")
        if isinstance(value, str):  # some clients can send only scalars, so a list may come as JSON text
            with contextlib.suppress(ValueError, RecursionError):
                value = json.loads(value) if value.lstrip().startswith("[") else value
        if not isinstance(value, list | tuple):
            raise InvalidArgument(f"Parameter {self.name!r} is {brief(value)}, but must be a list.")
        return [self._check_item(item, "has an item that is") for item in value]

    def _check_item(self, value: object, verb: str) -> object:
        if self.kind is None:
            if any(type(value) is type(choice) and value == choice for choice in self.choices):
                return value
        elif type(value) is self.kind:
            return value
        elif self.kind is float and type(value) is not bool and isinstance(value, int | float):
            if abs(value) <= sys.float_info.max:
                return float(value)
        elif self.kind is int and isinstance(value, float) and value.is_integer():
            return int(value)
        expected = self.kind.__name__ if self.kind else f"one of {list(self.choices)}"
        raise InvalidArgument(f"Parameter {self.name!r} {verb} {brief(value)}, but must be {expected}.")


def _without_none(kind: Any) -> Any:
    if typing.get_origin(kind) not in (typing.Union, types.UnionType):
        return kind
    kinds = set(typing.get_args(kind)) - {type(None)}
    return kinds.pop() if len(kinds) == 1 else kind


def _item_type(kind: Any, default: Any) -> Any:
    """The type of a list's items, from its annotation or its default. None if it is no such list."""
    if (typing.get_origin(kind) or kind) not in (list, tuple, Sequence):
        return None
    kinds = set(typing.get_args(kind)) - {Ellipsis} or set(map(type, default or ()))
    return kinds.pop() if len(kinds) == 1 else None


def declared_type(argument: inspect.Parameter, function: Callable[..., Any]) -> Any:
    """An argument's annotation or, failing that, the type of its default. None if it has neither."""
    if argument.annotation is argument.empty:
        return (
            None if argument.default is argument.empty or argument.default is None else type(argument.default)
        )
    # Resolved alone, as the function's other annotations may name types imported only for checking.
    holder = types.SimpleNamespace(__annotations__={"value": argument.annotation})
    return typing.get_type_hints(holder, getattr(inspect.unwrap(function), "__globals__", {}))["value"]
