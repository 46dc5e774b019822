"""Remembers all that a request said but its values, as a client sends the same over and over.

Only a request whose inputs needed no conversion is remembered. Any other needs checking each time.
"""

import re
import struct
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace

from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch_client.codec import Buffer, decode_flat_request, packer

Context = TypeVar("Context")

_MAX_FORM_BYTES = 2**11
_MAX_FORMS = 1024

_find_data = re.compile(rb'"data": ?\[').search
_read_numbers = msgspec.json.Decoder(tuple[int | float, ...]).decode


class Forms(Generic[Context]):
    """There are two kinds: JSON ahead of binary tensors, and JSON around one flat list of numbers."""

    def __init__(self) -> None:
        self._forms: dict[Hashable, tuple[Request, Context, Any] | None] = {}  # None: only seen so far

    def recall(
        self, signature: Signature, body: Buffer, json_length: int | None
    ) -> tuple[Request, Context] | None:
        key, values = _split(signature, body, json_length)
        form = self._forms.get(key)
        if form is None:
            return None
        blank, context, layout = form
        if json_length is None:
            name, shape, dtype, pack = layout
            try:
                inputs = {name: np.ndarray(shape, dtype, pack(*_read_numbers(values)))}
            except (ValueError, OverflowError, struct.error):
                return None  # the decoder will convert them, or say what is wrong
        else:
            inputs = {}
            for name, shape, dtype, offset in layout:
                inputs[name] = np.ndarray(shape, dtype, values, offset)
        return replace(blank, inputs=inputs), context

    def remember(
        self, signature: Signature, body: Buffer, json_length: int | None, request: Request, context: Context
    ) -> None:
        key, _ = _split(signature, body, json_length)
        if key is None:
            return
        if key not in self._forms:
            # Many never come again, such as those that state what is left of a deadline.
            if len(self._forms) >= _MAX_FORMS:
                self._forms.clear()
            self._forms[key] = None
            return
        layout = _list_layout(key[1], key[2], request) if json_length is None else _views(body, request)
        if layout:
            self._forms[key] = replace(request, inputs={}), context, layout


def _split(signature: Signature, body: Buffer, json_length: int | None) -> tuple[Any, Buffer]:
    """A key that settles all but the values, if there can be one, and the bytes that hold the values."""
    if json_length is not None:
        if json_length <= _MAX_FORM_BYTES and json_length < len(body):
            return (signature, bytes(body[:json_length]), len(body)), body
    elif type(body) is bytes and (found := _find_data(body, 0, _MAX_FORM_BYTES)):
        start = found.end() - 1
        end = body.find(b"]", start) + 1
        if end and len(body) - end <= _MAX_FORM_BYTES:
            return (signature, body[:start], body[end:]), body[start:end]
    return None, body


def _views(body: Buffer, request: Request) -> list[tuple[Any, ...]] | None:
    """Where each input lies in the body, if all are plain views of it."""
    layout, body_address = [], np.frombuffer(body, np.uint8).ctypes.data
    for name, array in request.inputs.items():
        offset = array.ctypes.data - body_address
        if not (array.flags.c_contiguous and 0 <= offset < len(body)):
            return None
        layout.append((name, array.shape, array.dtype, offset))
    return layout


def _list_layout(before: bytes, after: bytes, request: Request) -> tuple[Any, ...] | None:
    """How to make the only input from the list that was cut out, if that list was its data."""
    try:
        ((name, array),) = request.inputs.items()
        (tensor,) = decode_flat_request(before + b"[]" + after).inputs
        pack, dtype = packer(tensor.datatype, tensor.shape)
    except (ValueError, RecursionError, struct.error):
        return None
    is_its_data = array.size and tensor.data == []
    return (name, array.shape, dtype, pack) if is_its_data and dtype == array.dtype else None
