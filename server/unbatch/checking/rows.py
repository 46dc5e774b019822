"""Single rows, which are what the check works on. Each is a request of its own."""

import hashlib
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from msgspec.structs import replace

from unbatch.models.parameters import ParameterSpec
from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch.models.validation import make_request
from unbatch_client.wire.datatypes import Array

Rows: TypeAlias = tuple[Request, ...]
RowsByFingerprint: TypeAlias = dict[Hashable, Request]

# The most that the check copies at once.
MAX_ROWS = 1024
MAX_BYTES = 2**26
_MAX_COMBINATIONS = 8


def row_of(signature: Signature, request: Request, at: int) -> Request:
    return with_inputs(signature, request, request.piece(signature, at, at + 1).arrays(signature))


def single_rows(signature: Signature, *requests: Request) -> Iterator[Request]:
    return (row_of(signature, request, at) for request in requests for at in range(request.layout.rows))


def with_inputs(signature: Signature, request: Request, inputs: Mapping[str, Array]) -> Request:
    return _remade(signature, inputs, request.parameters)


def with_parameters(signature: Signature, request: Request, changes: Mapping[str, Any]) -> Request:
    return _remade(signature, request.arrays(signature), {**request.parameters, **changes})


def copy_of(request: Request) -> Request:
    """A request with its own copy of the inputs, as an `Engine`'s caller may change its arrays later."""
    inputs = {
        name: own.copy() if isinstance(own, np.ndarray) else own for name, own in request.inputs.items()
    }
    return replace(request, inputs=inputs)


def fingerprint(signature: Signature, row: Request) -> Hashable:
    """A value that is equal for rows with the same inputs and parameters."""
    digest = hashlib.sha256()
    for name in signature.inputs:
        array = row.array(signature, name)
        if not array.dtype.hasobject:
            digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            continue
        for item in array.flat:
            raw = item.encode(errors="surrogatepass") if isinstance(item, str) else item
            digest.update(len(raw).to_bytes(8))  # or ["ab", "c"] would equal ["a", "bc"]
            digest.update(raw)
    return row.layout.key, row.layout.extent, digest.digest()


def fingerprinted(signature: Signature, rows: Iterable[Request]) -> list[tuple[Hashable, Request]]:
    return [(fingerprint(signature, row), row) for row in rows]


def unified(
    rows: Sequence[tuple[Hashable, Request]], others: RowsByFingerprint
) -> tuple[Rows, list[Request]]:
    """Makes equal rows one object, as requests compare by identity.

    Returns the rows, and the distinct ones among them followed by the others.
    """
    firsts: RowsByFingerprint = {}
    every = [firsts.setdefault(key, row) for key, row in (*rows, *others.items())]
    return tuple(every[: len(rows)]), list(firsts.values())


def count_parameter_choices(signature: Signature) -> float:
    """How many sets of parameter values a caller could give. Most kinds have infinitely many."""
    return math.prod(
        len({*choices} if spec.required else {*choices, spec.default})
        if (choices := _choices(spec))
        else math.inf
        for spec in signature.parameters.values()
    )


def other_parameter_choices(signature: Signature, row: Request) -> list[dict[str, Any]]:
    """The other values of the bool and Literal parameters: in every combination, if there are few."""
    choices = {
        name: tuple(dict.fromkeys([row.parameters[name], *_choices(spec)]))
        for name, spec in signature.parameters.items()
        if _choices(spec)
    }
    if math.prod(map(len, choices.values())) > _MAX_COMBINATIONS:
        return [{name: value} for name, values in choices.items() for value in values[1:]]
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())][1:]


def _choices(spec: ParameterSpec) -> Sequence[Any]:
    """Every value of a bool or Literal parameter, and none of any other."""
    if spec.is_list:
        return ()
    return spec.choices or ((False, True) if spec.kind is bool else ())


def _remade(signature: Signature, inputs: Mapping[str, Array], parameters: Mapping[str, Any]) -> Request:
    # None is a parameter's default, but not a value that a caller may give.
    given = {
        name: value
        for name, value in parameters.items()
        if value is not None or signature.parameters[name].default is not None
    }
    return make_request(signature, inputs, given)
