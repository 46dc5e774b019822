"""Per-request parameters: the keyword-only arguments of a model's call."""

import inspect
import sys
import types
import typing
from collections.abc import Callable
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

    @classmethod
    def of(cls, argument: inspect.Parameter, function: Callable[..., Any]) -> "ParameterSpec":
        name = argument.name
        if name in PROTOCOL_PARAMETERS | SEQUENCE_PARAMETERS:
            raise ValueError(f"The parameter name {name!r} belongs to the protocol. Rename it.")
        required = argument.default is argument.empty
        default = None if required else argument.default
        kind = declared_type(argument, function)
        if typing.get_origin(kind) in (typing.Union, types.UnionType):
            kinds = set(typing.get_args(kind)) - {type(None)}
            kind = kinds.pop() if len(kinds) == 1 else kind
        choices = typing.get_args(kind) if typing.get_origin(kind) is Literal else ()
        if not (kind in _KINDS or choices) or any(
            type(value) not in _KINDS for value in (*choices, default) if value is not None
        ):
            raise ValueError(f"The parameter {name!r} must be a bool, int, float, str or Literal of those.")
        if kind is float and default is not None:
            default = float(default)
        return cls(name, None if choices else kind, choices, required, default)

    def check(self, value: object) -> object:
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
        raise InvalidArgument(f"Parameter {self.name!r} is {brief(value)}, but must be {expected}.")


def declared_type(argument: inspect.Parameter, function: Callable[..., Any]) -> Any:
    """An argument's annotation or, failing that, the type of its default. None if it has neither."""
    if argument.annotation is argument.empty:
        return (
            None if argument.default is argument.empty or argument.default is None else type(argument.default)
        )
    # Resolved alone, as the function's other annotations may name types imported only for checking.
    holder = types.SimpleNamespace(__annotations__={"value": argument.annotation})
    return typing.get_type_hints(holder, getattr(inspect.unwrap(function), "__globals__", {}))["value"]
