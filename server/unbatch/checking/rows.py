"""Single rows, which are what the check works on. Each is a request of its own."""

import hashlib
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from msgspec.structs import replace

from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch.models.validation import make_request
from unbatch_client.wire.datatypes import Array

Rows: TypeAlias = tuple[Request, ...]

# The most that the check copies at once. It works on the event loop, beside callers' requests.
MAX_ROWS = 1024
MAX_BYTES = 2**26
_MAX_COMBINATIONS = 8


def row_of(signature: Signature, request: Request, at: int) -> Request:
    return with_inputs(signature, request, request.piece(signature, at, at + 1).arrays(signature))


def single_rows(signature: Signature, request: Request) -> Iterator[Request]:
    return (row_of(signature, request, at) for at in range(request.layout.rows))


def with_inputs(signature: Signature, request: Request, inputs: Mapping[str, Array]) -> Request:
    return _remade(signature, inputs, request.parameters)


def with_parameters(signature: Signature, request: Request, changes: Mapping[str, Any]) -> Request:
    return _remade(signature, request.arrays(signature), {**request.parameters, **changes})


def copy_of(request: Request) -> Request:
    """For a live request that is kept, as an `Engine`'s caller may change its arrays afterwards."""
    inputs = {name: own if isinstance(own, bytes) else own.copy() for name, own in request.inputs.items()}
    return replace(request, inputs=inputs)


def fingerprint(signature: Signature, row: Request) -> Hashable:
    """Equal for rows with the same inputs and parameters."""
    digest = hashlib.sha256()
    for name in signature.inputs:
        array = row.array(signature, name)
        digest.update(ascii(array.tolist()).encode() if array.dtype.hasobject else array.tobytes())
    return row.layout.key, row.layout.extent, digest.digest()


def unified(signature: Signature, rows: Iterable[Request]) -> Rows:
    """The same rows, with equal ones made one object. Requests compare by identity."""
    firsts: dict[Hashable, Request] = {}
    return tuple(firsts.setdefault(fingerprint(signature, row), row) for row in rows)


def other_parameter_choices(signature: Signature, row: Request) -> list[dict[str, Any]]:
    """The other values of the bool and Literal parameters: in every combination, if there are few."""
    choices = {
        name: tuple(dict.fromkeys([row.parameters[name], *(spec.choices or (False, True))]))
        for name, spec in signature.parameters.items()
        if (spec.choices or spec.kind is bool) and not spec.is_list
    }
    if math.prod(map(len, choices.values())) > _MAX_COMBINATIONS:
        return [{name: value} for name, values in choices.items() for value in values[1:]]
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())][1:]


def _remade(signature: Signature, inputs: Mapping[str, Array], parameters: Mapping[str, Any]) -> Request:
    # None is a parameter's default, but not a value that a caller may give.
    given = {
        name: value
        for name, value in parameters.items()
        if value is not None or signature.parameters[name].default is not None
    }
    return make_request(signature, inputs, given)
