"""Messages that a worker and the server send each other at any time, outside the turns of a Channel.

They carry a model's log, its metrics, and what is typed at its debugger. Each is a line of JSON.
"""

import contextlib
import fcntl
import os
import socket
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec
from msgspec import Struct

if TYPE_CHECKING:
    import asyncio  # slow to import, and a worker has no need of it

_READ_BYTES = 2**13  # so that a model which logs without pause leaves the event loop time for requests


class LogLine(Struct, tag=True):
    level: int
    logger: str
    text: str


class MetricFamily(Struct):
    name: str
    description: str
    type: str
    samples: list[tuple[str, dict[str, str], str]]  # name, labels and value. As text, a value can be NaN.


class Metrics(Struct, tag=True):
    """The answer to CollectMetrics. An empty one is sent unasked, to say that there may be some."""

    families: list[MetricFamily]


class WantTerminal(Struct, tag=True):
    """The answer is a Typed."""

    breakpoint_place: str = ""  # from breakpoint(), which only waits for its turn. Otherwise a line is read.


class CollectMetrics(Struct, tag=True):
    pass


class Typed(Struct, tag=True):
    line: str | None  # None if the worker may not have the terminal


FromWorker: TypeAlias = LogLine | Metrics | WantTerminal
FromServer: TypeAlias = CollectMetrics | Typed


def _line(message: FromWorker | FromServer) -> bytes:
    return b"\n%b\n" % msgspec.json.encode(message)  # a killed child of the model may have left half a line


class WorkerEnd:
    """Any thread may send, and so may a child that the model forks."""

    def __init__(self, descriptor: int) -> None:
        self.handlers: dict[type[FromServer], Callable[[Any], None]] = {}
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._socket.settimeout(None)
        self._listener: threading.Thread | None = None
        self._renew_lock()
        os.register_at_fork(after_in_child=self._renew_lock)

    def send(self, message: FromWorker) -> None:
        with self._lock:
            self._lock_out_children(fcntl.LOCK_EX)
            try:
                self._socket.sendall(_line(message))
            finally:
                self._lock_out_children(fcntl.LOCK_UN)

    def listen(self) -> None:
        """Calls the handlers from now on. That takes a thread, which most models never need."""
        with self._lock:
            if not self._listener:
                self._listener = threading.Thread(target=self._keep_reading, name="unbatch", daemon=True)
                self._listener.start()

    def _keep_reading(self) -> None:
        with contextlib.suppress(OSError):
            for line in filter(bytes.strip, self._socket.makefile("rb")):
                message = msgspec.json.decode(line, type=FromServer)
                self.handlers[type(message)](message)

    def _lock_out_children(self, operation: int) -> None:
        """A long line is sent in pieces, and another process's could come between them."""
        with contextlib.suppress(OSError):  # not every system can lock a socket
            fcntl.lockf(self._socket, operation)

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()


class ServerEnd:
    def __init__(self, near_socket: socket.socket, loop: "asyncio.AbstractEventLoop") -> None:
        self.on_message: Callable[[FromWorker], None] = lambda _: None
        self._socket = near_socket
        self._socket.setblocking(False)
        self._loop = loop
        self._decode = msgspec.json.Decoder(FromWorker).decode
        self._unfinished = bytearray()
        loop.add_reader(near_socket.fileno(), self._read)

    def send(self, message: FromServer) -> None:
        with contextlib.suppress(OSError):  # the worker has gone
            self._socket.send(_line(message))

    def close(self) -> None:
        """Hears the worker's last words first, as they may say why it died."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # so that a child which outlives it can add no more
        while self._read():
            pass
        self._loop.remove_reader(self._socket.fileno())

    def _read(self) -> bool:
        """Handles some of what has come, and says whether there was any."""
        try:
            data = self._socket.recv(_READ_BYTES)
        except OSError:
            return False
        if not data:
            self._loop.remove_reader(self._socket.fileno())
        self._unfinished += data
        if b"\n" in data:
            *lines, self._unfinished = self._unfinished.split(b"\n")
            for line in filter(None, lines):
                with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
                    self.on_message(self._decode(line))
        return bool(data)
