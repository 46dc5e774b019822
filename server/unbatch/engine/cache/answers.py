"""The answers that a response cache remembers. When it is full, the one unused for longest goes."""

import sys
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, TypeAlias

import msgspec
import numpy as np

from unbatch.batching.unbatch import Answer
from unbatch.batching.uneven import UnevenRows
from unbatch.engine.stats import Stats
from unbatch.models.request import Request, Values
from unbatch.models.signature import Signature

# Larger requests and answers pass the cache by, as comparing or copying them would hold up the event loop.
MAX_CACHED_BYTES = 2**23
_JOINED_BYTES = 2**14  # smaller answers are joined into a batch again, to be encoded together
_ENTRY_BYTES, _ARRAY_BYTES = 600, 250  # what Python spends on holding them

Key: TypeAlias = tuple[Any, ...]


def key_of(signature: Signature, request: Request) -> Key:
    """All of a request's values, and no digest of them, so that two requests can't be confused."""
    layout, inputs = request.layout, request.inputs
    # As text, since 1, 1.0 and True are equal in Python, and so are 0.0 and -0.0.
    sizes = repr((layout.rows, layout.sizes, request.parameters))
    return sizes, *[_hashable(inputs[name]) for name in signature.inputs]


class OwnAnswer(msgspec.Struct, frozen=True):
    """One request's outputs."""

    outputs: Answer
    nbytes: int
    kind: Hashable  # answers of one kind can be joined. None is for one that goes alone.

    @classmethod
    def of(cls, signature: Signature, outputs: Answer) -> "OwnAnswer":
        """The outputs are copied if they may be kept, because a view would keep its whole batch alive."""
        nbytes = sum(map(_nbytes, outputs.values()))
        if nbytes <= MAX_CACHED_BYTES:
            outputs = {name: _copy(output) for name, output in outputs.items()}
        is_even = signature.has_uniform_outputs and UnevenRows not in map(type, outputs.values())
        is_joinable = is_even and nbytes <= _JOINED_BYTES
        return cls(outputs, nbytes, tuple(each.shape for each in outputs.values()) if is_joinable else None)


class CachedAnswers:
    def __init__(self, max_bytes: int, stats: Stats) -> None:
        self._max_bytes = max_bytes
        self._stats = stats
        self._nbytes = 0
        self._entries: OrderedDict[Key, tuple[OwnAnswer, int]] = OrderedDict()  # each with its size

    def get(self, key: Key) -> OwnAnswer | None:
        if entry := self._entries.get(key):
            self._entries.move_to_end(key)
        return entry and entry[0]

    def put(self, key: Key, answer: OwnAnswer) -> None:
        nbytes = _ENTRY_BYTES + _nbytes(key) + answer.nbytes
        if nbytes <= self._max_bytes and answer.nbytes <= MAX_CACHED_BYTES and key not in self._entries:
            self._entries[key] = answer, nbytes
            self._grow(nbytes)
            while self._nbytes > self._max_bytes:
                self._grow(-self._entries.popitem(last=False)[1][1])

    def clear(self) -> None:
        self._entries.clear()
        self._grow(-self._nbytes)

    def _grow(self, nbytes: int) -> None:
        self._nbytes += nbytes
        self._stats.cached_bytes += nbytes  # which a model shares with its successor


def _hashable(values: Values) -> Hashable:
    if not isinstance(values, np.ndarray):
        return values
    return tuple(values.flat) if values.dtype.hasobject else values.tobytes()


def _copy(output: Any) -> Any:
    return UnevenRows(*map(_copy, output)) if isinstance(output, UnevenRows) else output.copy()


def _nbytes(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return _ARRAY_BYTES + value.nbytes + (sum(map(_nbytes, value.flat)) if value.dtype.hasobject else 0)
    if isinstance(value, tuple):
        return sys.getsizeof(value) + sum(map(_nbytes, value))
    return max(sys.getsizeof(value), len(value))  # a long text is held in a wrapper
