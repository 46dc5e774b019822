"""Messages between the server and one worker, through shared files.

The two take turns. The sender lays out tensors, then the message, and writes the message's place to a
socket. What the receiver gets stays valid until it answers.

There are two slots, each with a file for each direction, and a reply uses its command's slot. So the server
can lay out the next command while one runs. It offers that command's place in a pipe that both can read.
Whoever reads it first has claimed it: the worker to carry it out, or the server to take it back.
"""

import contextlib
import math
import os
import pickle
import select
import socket
import struct
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from msgspec import msgpack

from unbatch.workers.messages import Ran, Run
from unbatch.workers.shared_file import FRAME_BYTES, SharedFile, Stream
from unbatch_client.wire.datatypes import DATATYPES, Array, Datatype

# A message's start and end, whether it is a pickle, and its slot.
Place: TypeAlias = tuple[int, int, bool, int]
_TensorPlace: TypeAlias = tuple[str, str, tuple[int, ...], int]  # name, datatype, shape and start

_SIGNAL = struct.Struct("QQ?B")  # a Place
SLOTS = 2
_ALIGNMENT = 64
_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(tuple[Run | Ran, list[_TensorPlace]]).decode


class Channel:
    def __init__(
        self,
        signal_socket: socket.socket,
        offers: Sequence[int],
        outgoing: Sequence[int],
        incoming: Sequence[int],
    ) -> None:
        """`offers` is the pipe's end for reading, which must not block, and for the server its other end."""
        self.signal_socket = signal_socket
        self.slot = 0  # for the next message
        self._offers = offers
        self._outgoing_files = list(map(SharedFile, outgoing))
        self._incoming_files = list(map(SharedFile, incoming))
        self.incoming = self._incoming_files[0]  # the file of the message that was read last
        self._offer_poller = select.poll()
        self._offer_poller.register(offers[0], select.POLLIN)
        signal_poller = select.poll()
        signal_poller.register(signal_socket, select.POLLIN)
        self.has_signal = partial(signal_poller.poll, 0)  # whether `wait` would return at once
        self._end = 0
        self._tensors: list[_TensorPlace] = []

    def allocate(self, name: str, datatype: Datatype, shape: tuple[int, ...]) -> Array:
        """An uninitialised tensor that will go with the next message."""
        memory, start = self._add(name, datatype, shape, math.prod(shape) * datatype.dtype.itemsize)
        return np.ndarray(shape, datatype.dtype, memory, start)

    def put(self, name: str, datatype: Datatype, shape: tuple[int, ...], raw: bytes) -> None:
        """Like `allocate`, for a tensor whose bytes are ready."""
        memory, start = self._add(name, datatype, shape, len(raw))
        memory[start : self._end] = raw

    def discard(self) -> None:
        """Forgets the tensors allocated so far."""
        self._end = 0
        self._tensors = []

    def write(self, message: object) -> Place:
        """Lays out a message after its tensors. The other side knows nothing of it until `signal`."""
        start, content, file = self._end, (message, self._tensors), self._outgoing_files[self.slot]
        self.discard()
        # msgpack is several times quicker than pickle, but would change the types of arbitrary values.
        if (type(message) is Run and not message.plain_arguments) or (
            type(message) is Ran and not message.outputs
        ):
            encoded = _encode(content)
            end = start + len(encoded)
            file.reach(end)
            file.memory[start:end] = encoded
            return start, end, False, self.slot
        pickle.dump(content, stream := Stream(file, start), 5)
        return start, stream.position, True, self.slot

    def signal(self, place: Place) -> None:
        self.signal_socket.send(_SIGNAL.pack(*place))

    def offer(self, place: Place) -> None:
        os.write(self._offers[1], _SIGNAL.pack(*place))

    def claim(self) -> Place | None:
        """The command that is on offer, if there is one."""
        if self._offer_poller.poll(0):  # quicker than the exception
            with contextlib.suppress(BlockingIOError, struct.error):
                return _SIGNAL.unpack(os.read(self._offers[0], _SIGNAL.size))
        return None

    def wait(self) -> Place:
        """Where the next message lies. Raises EOFError once the other side has gone."""
        try:
            return _SIGNAL.unpack(self.signal_socket.recv(_SIGNAL.size))
        except (ConnectionError, struct.error):
            raise EOFError from None

    def read(self, place: Place) -> tuple[Any, dict[str, Array]]:
        """A message, which owns its memory, and its tensors, which are views of the shared memory."""
        start, end, is_pickle, slot = place
        self.incoming = self._incoming_files[slot]
        self.incoming.reach(end)
        memory = self.incoming.memory
        if not is_pickle:
            message, tensors = _decode(memory[start:end])
        elif end - start < FRAME_BYTES:
            message, tensors = pickle.loads(memory[start:end])
        else:
            message, tensors = pickle.load(Stream(self.incoming, start))
        views = {
            name: np.ndarray(shape, DATATYPES[kind].dtype, memory, at) for name, kind, shape, at in tensors
        }
        return message, views

    def release_spare_memory(self) -> bool:
        """Gives back some of what an unusually large message used, and says whether there was any.

        Call it only between exchanges.
        """
        return any(file.release_some() for file in self._outgoing_files + self._incoming_files)

    def close(self) -> None:
        self.signal_socket.close()
        for file in self._outgoing_files + self._incoming_files:
            file.close()

    def _add(self, name: str, datatype: Datatype, shape: tuple[int, ...], nbytes: int) -> tuple[Any, int]:
        """Makes room for a tensor, and returns the memory and its start there."""
        start = -(-self._end // _ALIGNMENT) * _ALIGNMENT
        self._end = start + nbytes
        file = self._outgoing_files[self.slot]
        file.reach(self._end + 1)
        self._tensors.append((name, datatype.name, shape, start))
        return file.memory, start
