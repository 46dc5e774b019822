"""Reads from a model's function or class how it is to be called."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, cast

from unbatch.models.parameters import ParameterSpec
from unbatch.models.spec import TensorSpec


def _call_of(implementation: Callable[..., Any]) -> Callable[..., Any]:
    """The function that takes the inputs."""
    if not inspect.isclass(implementation):
        return implementation
    if _has_steps(implementation):
        return cast(Callable[..., Any], cast(Any, implementation).start)
    if not any("__call__" in vars(base) for base in implementation.__mro__):
        raise ValueError(
            "The class needs a __call__ method that takes the inputs, or start and step to stream."
        )
    return implementation.__call__


def _has_steps(implementation: Any) -> bool:
    """Beside a __call__, start and step are mere helpers, unless that comes from a base like nn.Module."""
    bases = implementation.__mro__ if inspect.isclass(implementation) else ()
    nearest = next(filter(None, (vars(base).keys() & {"__call__", "step"} for base in bases)), None)
    return nearest == {"step"} and hasattr(implementation, "start")


def is_streaming(implementation: Callable[..., Any], *, per_row: bool) -> bool:
    if _has_steps(implementation):
        if per_row:
            raise ValueError("step takes all the running streams together, so remove per_row.")
        return True
    call = _call_of(implementation)
    is_generator = any(
        inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each)
        for each in (call, inspect.unwrap(call))
    )
    if is_generator and not per_row:
        raise ValueError(
            "A generator streams one example, so add per_row=True. "
            "To batch each step, write a class with start and step."
        )
    return is_generator


def is_async(implementation: Any) -> bool:
    call = _call_of(implementation)
    calls = [call, implementation.step] if _has_steps(implementation) else [call]
    return any(map(inspect.iscoroutinefunction, calls)) or inspect.isasyncgenfunction(inspect.unwrap(call))


def named_arguments(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    return {
        name: argument
        for name, argument in inspect.signature(function).parameters.items()
        if argument.kind in (argument.POSITIONAL_OR_KEYWORD, argument.KEYWORD_ONLY)
    }


def read_call(
    implementation: Callable[..., Any], inputs: Mapping[str, TensorSpec], has_lengths: bool
) -> tuple[dict[str, ParameterSpec], bool]:
    """The call's parameters, and whether it asks for `lengths`."""
    call, self_argument = _call_of(implementation), [None] if inspect.isclass(implementation) else []
    arguments = {name: argument for name, argument in named_arguments(call).items() if name not in inputs}
    lengths = ["lengths"] if has_lengths and "lengths" in arguments else []
    parameters = {
        name: ParameterSpec.of(argument, call)
        for name, argument in arguments.items()
        if argument.kind is argument.KEYWORD_ONLY and name not in lengths
    }
    try:
        inspect.signature(call).bind(*self_argument, **dict.fromkeys([*inputs, *parameters, *lengths]))
    except TypeError as error:
        raise ValueError(f"It must take its inputs ({', '.join(inputs)}) by name: {error}.") from None
    return parameters, bool(lengths)
