"""A few batches that a worker has passed, kept so that they can be run again."""

import copy
import math
import time
from collections import deque
from itertools import takewhile
from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from unbatch.workers.channel import Channel
from unbatch.workers.messages import Command, Ran, Run
from unbatch.workers.process import Write
from unbatch_client.wire.datatypes import Array, Datatype

_KEPT = 4  # of the first batches, and again of the latest
_BETWEEN_RECORDINGS_S = 1.0
_MAX_BYTES = 2**21
_MAX_BYTES_IF_ONLY_ONE = 2**25
_QUICK_S = 0.5


class Recording:
    """One batch exactly as a worker got it, and the answer."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.outputs: dict[str, Any] = {}
        self.duration_s = 0.0
        self._started_at = time.monotonic()
        self._inputs: list[tuple[str, Datatype, Array]] = []

    def capture(self, write: Write, channel: Channel) -> Command:
        """Does what `write` does, and keeps a copy that the model can't change."""
        self._command = write(cast(Channel, self))
        return self.write(channel)

    def allocate(self, name: str, datatype: Datatype, shape: tuple[int, ...]) -> Array:
        """As a channel's."""
        array = np.empty(shape, datatype.dtype)
        self._inputs.append((name, datatype, array))
        return array

    def put(self, name: str, datatype: Datatype, shape: tuple[int, ...], raw: bytes) -> None:
        """As a channel's."""
        self._inputs.append((name, datatype, np.ndarray(shape, datatype.dtype, raw)))

    def write(self, channel: Channel) -> Command:
        for name, datatype, array in self._inputs:
            channel.allocate(name, datatype, array.shape)[...] = array
        return self._command

    def stop_at_the_same_row(self, reply: Ran) -> None:
        """A replay of a bundle must run just the batches that ran this time."""
        if type(command := self._command) is Run:
            self._command = replace(command, rows=command.rows - reply.rows_left, time_limit_s=math.inf)

    def finish(self, outputs: dict[str, Any]) -> None:
        self.duration_s = time.monotonic() - self._started_at
        self.outputs = copy.deepcopy(outputs)


class History:
    """A worker's first batches, and a sample of its latest."""

    def __init__(self) -> None:
        self.next_due_at = 0.0  # when another batch should be offered
        self._first: list[Recording] = []
        self._latest: deque[Recording] = deque(maxlen=_KEPT)
        self._has_gap = False
        self._wanted_at_once = 2 * _KEPT

    def __len__(self) -> int:
        return len(self._first) + len(self._latest)

    @property
    def opening(self) -> list[Recording]:
        """What the worker ran first, with nothing between. Even a model with state repeats these answers."""
        return list(takewhile(_is_quick, self._first))

    @property
    def replays(self) -> list[Recording]:
        """The batches worth running again, oldest first: the quick ones, or else the quickest."""
        everything = sorted([*self._first, *self._latest], key=lambda recording: recording.duration_s)
        return list(filter(_is_quick, [*self._first, *self._latest])) or everything[:1]

    def has_room(self, nbytes: int) -> bool:
        """Whether a batch of this size may be added. If not, it counts as missed."""
        has_room = nbytes <= (_MAX_BYTES if self else _MAX_BYTES_IF_ONLY_ONE)
        self._has_gap |= not has_room
        return has_room

    def add(self, recording: Recording, outputs: dict[str, Any], output_bytes: int) -> None:
        if self.has_room(recording.nbytes + output_bytes):
            recording.finish(outputs)
            (self._latest if self._has_gap or len(self._first) == _KEPT else self._first).append(recording)
        self._wanted_at_once -= 1
        if self._wanted_at_once <= 0:
            self.next_due_at = time.monotonic() + _BETWEEN_RECORDINGS_S

    def expect_callers(self) -> None:
        """Their first batches are all recorded, as they may show what made-up rows don't."""
        self.next_due_at, self._wanted_at_once = 0.0, _KEPT


def _is_quick(recording: Recording) -> bool:
    return recording.duration_s < _QUICK_S
