"""Messages between the server and one worker, through shared memory.

Each direction has one anonymous file, passed by descriptor: it doesn't count against Docker's
small /dev/shm, and it vanishes with its processes, however they die. The two sides take turns.
The sender lays out tensors, then a pickle, and rings a socket with the pickle's place. What
the receiver gets stays valid until it answers.
"""

import math
import mmap
import os
import pickle
import select
import socket
import struct
import tempfile
import time
from typing import Any

import numpy as np

from unbatch_client.wire.datatypes import DATATYPES, Array, Datatype

_BELL = struct.Struct("QQ")  # the pickle's start and end
_ALIGNMENT = 64
_FRAME_BYTES = 2**16  # as in pickle
_KEPT_BYTES = 2**25
_STEP_BYTES = 2**22  # freeing more at once would hold up the event loop


def create_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("unbatch")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class _Region:
    """A shared file that grows as needed. Views made before it grew stay valid."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.memory: Any = b""

    def reach(self, end: int) -> None:
        if end > len(self.memory):
            size = os.fstat(self.descriptor).st_size
            if end > size:
                size = 1 << max(end.bit_length(), 16)  # pages cost nothing until they are written
                os.ftruncate(self.descriptor, size)
            self.memory = mmap.mmap(self.descriptor, size)

    def release_some(self) -> bool:
        if len(self.memory) <= _KEPT_BYTES or not hasattr(mmap, "MADV_REMOVE"):
            return False
        try:
            first_used = os.lseek(self.descriptor, _KEPT_BYTES, os.SEEK_DATA)
            self.memory.madvise(mmap.MADV_REMOVE, first_used, _STEP_BYTES)
        except (OSError, ValueError):  # no more of it is in use
            return False
        return True


class _Stream:
    """A region as a file, so that a thread can pickle much without keeping the interpreter lock.

    pickle calls it for each frame, when other threads get a turn, and NumPy copies large values unlocked.
    """

    def __init__(self, region: _Region, position: int) -> None:
        self._region = region
        self.position = position

    def write(self, data: Any) -> None:
        raw = data if type(data) is bytes else pickle.PickleBuffer(data).raw()
        start = self._advance(len(raw))
        if len(raw) < _FRAME_BYTES:
            self._region.memory[start : self.position] = raw
        else:
            np.ndarray(len(raw), np.uint8, self._region.memory, start)[:] = np.frombuffer(raw, np.uint8)

    def readinto(self, buffer: memoryview) -> int:
        start = self._advance(len(buffer))
        np.frombuffer(buffer, np.uint8)[:] = np.ndarray(len(buffer), np.uint8, self._region.memory, start)
        return len(buffer)

    def read(self, nbytes: int) -> Any:
        start = self._advance(nbytes)
        return self._region.memory[start : self.position]

    def readline(self) -> bytes:
        raise NotImplementedError  # pickle requires it, but only its old protocols call it

    def _advance(self, nbytes: int) -> int:
        start = self.position
        self.position += nbytes
        self._region.reach(self.position)
        return start


class Channel:
    def __init__(self, bell: socket.socket, outgoing: int, incoming: int) -> None:
        self.bell = bell
        self._poller = select.poll()
        self._poller.register(bell, select.POLLIN)
        self._outgoing = _Region(outgoing)
        self._incoming = _Region(incoming)
        self._end = 0
        self._tensors: list[tuple[str, str, tuple[int, ...], int]] = []

    def allocate(self, name: str, datatype: Datatype, shape: tuple[int, ...]) -> Array:
        """An uninitialised tensor that will go with the next message."""
        start = self._reserve(math.prod(shape) * datatype.dtype.itemsize)
        self._tensors.append((name, datatype.name, shape, start))
        return np.ndarray(shape, datatype.dtype, self._outgoing.memory, start)

    def discard(self) -> None:
        """Forgets the tensors allocated so far."""
        self._end = 0
        self._tensors = []

    def send(self, message: object) -> None:
        try:
            stream = _Stream(self._outgoing, start := self._end)
            pickle.dump((message, self._tensors), stream, 5)
            ring = _BELL.pack(start, stream.position)
        finally:
            self.discard()
        self.bell.send(ring)

    def poll(self, until: float) -> None:
        """Waits for a message without sleeping, but lets any other process have the core."""
        while not self._poller.poll(0) and time.monotonic() < until:
            os.sched_yield()

    def wait(self) -> tuple[int, int]:
        """Where the next message lies. Raises EOFError once the other side has gone."""
        try:
            ring = self.bell.recv(_BELL.size)
        except ConnectionError:
            raise EOFError from None
        if len(ring) != _BELL.size:
            raise EOFError
        return _BELL.unpack(ring)

    def read(self, start: int, end: int) -> tuple[Any, dict[str, Array]]:
        """A message, which owns its memory, and its tensors, which are views of the shared memory."""
        self._incoming.reach(end)
        memory = self._incoming.memory
        if end - start < _FRAME_BYTES:
            message, tensors = pickle.loads(memory[start:end])
        else:
            message, tensors = pickle.load(_Stream(self._incoming, start))
        views = {
            name: np.ndarray(shape, DATATYPES[kind].dtype, memory, at) for name, kind, shape, at in tensors
        }
        return message, views

    def release_spare_memory(self) -> bool:
        """Gives back some of what an unusually large message used, and says whether there was any.

        Call it only between exchanges.
        """
        return self._outgoing.release_some() or self._incoming.release_some()

    def close(self) -> None:
        self.bell.close()
        for region in (self._outgoing, self._incoming):
            os.close(region.descriptor)
            region.descriptor, region.memory = -1, b""

    def _reserve(self, nbytes: int) -> int:
        start = -(-self._end // _ALIGNMENT) * _ALIGNMENT
        self._end = start + nbytes
        self._outgoing.reach(self._end + 1)
        return start
