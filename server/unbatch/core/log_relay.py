"""Keeps standard output and error from ever blocking this process or its children.

A pipe that nobody reads, or a paused terminal, stops whoever writes to it, and one that has closed
makes print() raise. So both are replaced by pipes of our own, which threads keep empty. What the real
destination can't take waits in a buffer, and beyond that is dropped.
"""

import atexit
import contextlib
import logging
import os
import select
import stat
import threading
import time
from collections import defaultdict

log = logging.getLogger("unbatch")

_MAX_WAITING_BYTES = 2**23
_READ_BYTES = 2**16
_LAST_WORDS_S = 1.0


class _Relay:
    def __init__(self, descriptors: list[int]) -> None:
        """The descriptors have one destination."""
        self.dropped_lines = 0
        self._destination = os.dup(descriptors[0])
        self._source, entrance = os.pipe()
        for descriptor in descriptors:
            os.dup2(entrance, descriptor)
        os.close(entrance)
        self._waiting = bytearray()
        self._unwritten_bytes = 0  # waiting, or being written
        self._changed = threading.Condition()
        for work in (self._keep_reading, self._keep_writing):
            threading.Thread(target=work, name="unbatch-log", daemon=True).start()

    def flush(self, give_up_at: float) -> None:
        with self._changed:
            self._changed.wait_for(
                lambda: not self._unwritten_bytes and not select.select([self._source], [], [], 0)[0],
                give_up_at - time.monotonic(),
            )

    def _keep_reading(self) -> None:
        while True:
            select.select([self._source], [], [])
            with self._changed:  # so that `flush` finds every byte either in the pipe or counted
                if not (text := os.read(self._source, _READ_BYTES)):
                    return
                if self._unwritten_bytes < _MAX_WAITING_BYTES:
                    self._waiting += text
                    self._unwritten_bytes += len(text)
                else:
                    self.dropped_lines += text.count(b"\n")
                self._changed.notify_all()

    def _keep_writing(self) -> None:
        reported_lines = 0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                text, self._waiting = self._waiting, bytearray()
            lost = self._write(text)
            with self._changed:
                self.dropped_lines += lost.count(b"\n")
                self._unwritten_bytes -= len(text)
                self._changed.notify_all()
            if not lost and not self._unwritten_bytes and (lines := self.dropped_lines - reported_lines):
                log.warning("%d lines of output were dropped, because they weren't being read.", lines)
                reported_lines += lines

    def _write(self, text: bytearray) -> bytearray:
        """What could not be written, because the destination has closed."""
        written = 0
        with contextlib.suppress(OSError):
            while written < len(text):
                try:
                    written += os.write(self._destination, memoryview(text)[written:])
                except BlockingIOError:  # whoever shares it has made it non-blocking
                    select.select([], [self._destination], [])
        return text[written:]


_relays: list[_Relay] = []


def relay_output() -> None:
    """For the rest of this process's life. A regular file never waits for a reader, and is left alone."""
    by_destination = defaultdict(list)  # one relay for each, to keep its lines in order
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):  # it is closed
            if not stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
                by_destination[status.st_dev, status.st_ino].append(descriptor)
    _relays.extend(map(_Relay, by_destination.values()))
    atexit.register(_flush)


def dropped_lines() -> int:
    return sum(relay.dropped_lines for relay in _relays)


def _flush() -> None:
    give_up_at = time.monotonic() + _LAST_WORDS_S
    for relay in _relays:
        relay.flush(give_up_at)
