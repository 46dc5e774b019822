"""Remembers what the JSON ahead of binary tensors said, as a client sends the same over and over."""

from collections.abc import Hashable
from typing import Any, Generic, TypeVar

import numpy as np
from msgspec.structs import replace

from unbatch.models.request import Request
from unbatch_client.codec import Buffer

Context = TypeVar("Context")

MAX_JSON_BYTES = 2**11
_MAX_FORMS = 1024


class Forms(Generic[Context]):
    """A key must settle all but the tensors' values: the model, the JSON and the body's length."""

    def __init__(self) -> None:
        self._forms: dict[Hashable, tuple[Request, Context, list[Any]]] = {}

    def recall(self, key: Hashable, body: Buffer) -> tuple[Request, Context] | None:
        form = self._forms.get(key)
        if form is None:
            return None
        blank, context, places = form
        inputs = {}
        for name, shape, dtype, offset in places:
            inputs[name] = np.ndarray(shape, dtype, body, offset)
        return replace(blank, inputs=inputs), context

    def remember(self, key: Hashable, body: Buffer, request: Request, context: Context) -> None:
        """Only if each input is a plain view of the body. One that was converted needs checking each time."""
        places, body_address = [], np.frombuffer(body, np.uint8).ctypes.data
        for name, array in request.inputs.items():
            offset = array.ctypes.data - body_address
            if not (array.flags.c_contiguous and 0 <= offset < len(body)):
                return
            places.append((name, array.shape, array.dtype, offset))
        if len(self._forms) >= _MAX_FORMS:
            self._forms.clear()
        self._forms[key] = replace(request, inputs={}), context, places
