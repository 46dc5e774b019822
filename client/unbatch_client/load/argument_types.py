"""Readers for the values of flags. Each refuses a bad one by saying what is expected."""

import json
import math
import os
from argparse import ArgumentTypeError
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from unbatch_client.load.generated import Range
from unbatch_client.wire.codec import Parameter, Scalar

Number = TypeVar("Number", int, float)


def _number(kind: type[Number], expected: str, accepts: Callable[[float], bool]) -> Callable[[str], Number]:
    def read(text: str) -> Number:
        try:
            value = kind(text)
            if math.isfinite(value) and accepts(value):
                return value
        except (ValueError, OverflowError):
            pass
        raise ArgumentTypeError(f"{text!r} is not {expected}")

    return read


count = _number(int, "a whole number above 0", lambda value: value > 0)
whole = _number(int, "a whole number, 0 or more", lambda value: value >= 0)
positive = _number(float, "a number above 0", lambda value: value > 0)
not_negative = _number(float, "a number, 0 or more", lambda value: value >= 0)
fraction = _number(float, "a fraction from 0 to 1", lambda value: 0 <= value <= 1)
percentile = _number(float, "a percentile from 1 to 100, such as 99.9", lambda value: 1 <= value <= 100)
finite = _number(float, "a number", lambda value: True)


def list_of(read: Callable[[str], Number]) -> Callable[[str], list[Number]]:
    def read_list(text: str) -> list[Number]:
        words = text.split(",")
        if any(len(word) == 3 and word.isdecimal() and word.startswith("0") for word in words[1:]):
            raise ArgumentTypeError(f"commas separate the values of a sweep; write {text!r} without them")
        return [read(word) for word in words]

    return read_list


def named_range(read: Callable[[str], Number]) -> Callable[[str], tuple[str, Range]]:
    def read_range(text: str) -> tuple[str, Range]:
        name, _, bounds = text.rpartition("=")
        if not name:
            raise ArgumentTypeError(f"{text!r} is not NAME=LOW:HIGH or NAME=VALUE")
        first, _, last = bounds.partition(":")
        low, high = read(first), read(last or first)
        if low > high:
            raise ArgumentTypeError(f"{text!r} ends before it starts")
        return name, (low, high)

    return read_range


def parameter(text: str) -> tuple[str, Parameter]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    try:
        parsed = json.loads(value, parse_constant=str)
    except ValueError:
        parsed = None
    return name, parsed if isinstance(parsed, Scalar) else value


def output_path(text: str) -> Path:
    """Checked now, so that a long test isn't lost at its end."""
    path = Path(text)
    if text == "-":
        return path
    if not path.parent.is_dir():
        raise ArgumentTypeError(f"there is no folder {str(path.parent)!r}")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise ArgumentTypeError(f"{text!r} can't be written as a file")
    return path
