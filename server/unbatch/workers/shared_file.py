"""Memory that the server and one worker share.

It is an anonymous file, passed by descriptor: it doesn't count against Docker's small /dev/shm,
and it vanishes with its processes, however they die.
"""

import ctypes
import mmap
import os
import pickle
import sys
import tempfile
from typing import Any

import numpy as np

FRAME_BYTES = 2**16  # as in pickle
_KEPT_BYTES = 2**25
_STEP_BYTES = 2**22  # freeing more at once would hold up the event loop
_MAP_FIXED = 0x10  # on Linux and macOS; the mmap module lacks it


def create_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("unbatch")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class SharedFile:
    """A mapped file that grows as needed. Views made before it grew stay valid."""

    def __init__(self, descriptor: int) -> None:
        self.memory: Any = b""
        self._descriptor = descriptor
        self._own_references = sys.maxsize

    def reach(self, end: int) -> None:
        if end > len(self.memory):
            size = os.fstat(self._descriptor).st_size
            if end > size:
                size = 1 << max(end.bit_length(), 16)  # pages cost nothing until they are written
                os.ftruncate(self._descriptor, size)
            self._forget_mapping()  # first, as it holds a descriptor and there may be none to spare
            self.memory = mmap.mmap(self._descriptor, size)
            self._own_references = sys.getrefcount(self.memory)

    def has_views(self) -> bool:
        """Whether an array over the memory is alive. A slice of one, or a tensor made of one, keeps it so."""
        return sys.getrefcount(self.memory) > self._own_references

    def detach_views(self, end: int) -> None:
        """Gives the existing views, which lie before `end`, memory of their own at the same addresses."""
        used = np.ndarray(end, np.uint8, self.memory)
        address, size = ctypes.c_void_p(used.ctypes.data), ctypes.c_size_t(end)
        protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
        map_file = ctypes.CDLL(None).mmap
        map_file.restype = ctypes.c_void_p
        if map_file(address, size, protection, flags, self._descriptor, ctypes.c_long(0)) != address.value:
            raise MemoryError("There is no memory for the inputs that the model kept.")
        used[:: mmap.PAGESIZE] |= 0  # a private page follows the file until it is first written
        self._forget_mapping()

    def release_some(self) -> bool:
        if len(self.memory) <= _KEPT_BYTES or not hasattr(mmap, "MADV_REMOVE"):
            return False
        try:
            first_used = os.lseek(self._descriptor, _KEPT_BYTES, os.SEEK_DATA)
            self.memory.madvise(mmap.MADV_REMOVE, first_used, _STEP_BYTES)
        except (OSError, ValueError):  # no more of it is in use
            return False
        return True

    def close(self) -> None:
        """The descriptor is its opener's to close."""
        self._descriptor = -1
        self._forget_mapping()

    def _forget_mapping(self) -> None:
        self.memory, self._own_references = b"", sys.maxsize


class Stream:
    """A shared file as pickle wants it, so that a thread can pickle much without the interpreter lock.

    pickle calls it for each frame, when other threads get a turn, and NumPy copies large values unlocked.
    """

    def __init__(self, file: SharedFile, position: int) -> None:
        self._file = file
        self.position = position

    def write(self, data: Any) -> None:
        raw = data if type(data) is bytes else pickle.PickleBuffer(data).raw()
        start = self._advance(len(raw))
        if len(raw) < FRAME_BYTES:
            self._file.memory[start : self.position] = raw
        else:
            np.ndarray(len(raw), np.uint8, self._file.memory, start)[:] = np.frombuffer(raw, np.uint8)

    def readinto(self, buffer: memoryview) -> int:
        start = self._advance(len(buffer))
        np.frombuffer(buffer, np.uint8)[:] = np.ndarray(len(buffer), np.uint8, self._file.memory, start)
        return len(buffer)

    def read(self, nbytes: int) -> Any:
        start = self._advance(nbytes)
        return self._file.memory[start : self.position]

    def readline(self) -> bytes:
        raise NotImplementedError  # pickle requires it, but only its old protocols call it

    def _advance(self, nbytes: int) -> int:
        start = self.position
        self.position += nbytes
        self._file.reach(self.position)
        return start
