"""Makes a TLS transport behave as a plain one does, so that a Connection's limits hold over both.

Left alone, the event loop's TLS encrypts a reply of any size in one go, and moves it to a buffer
that can't be seen. On closing, it waits for a goodbye that an idle client never sends.
"""

import asyncio
import contextlib
import socket
from collections import deque
from collections.abc import Iterable
from typing import Any, cast

_SLICE_BYTES = 2**18


class TlsAdapter(asyncio.Protocol, asyncio.Transport):
    """It is the TLS transport's protocol, and the connection's transport."""

    def __init__(self, connection: asyncio.Protocol, close_timeout_s: float) -> None:
        self._connection = connection
        self._close_timeout_s = close_timeout_s
        self._loop = asyncio.get_running_loop()
        self._slices: deque[memoryview] = deque()
        self._sliced_bytes = 0
        self._is_tls_full = self._is_connection_paused = self._is_closing = self._has_hung_up = False
        self._abort_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._tls = cast(asyncio.Transport, transport)
        self._tls.set_write_buffer_limits(high=1, low=0)  # so that not full means empty
        self._connection.connection_made(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._slices.clear()
        self._is_closing = self._has_hung_up = True
        if self._abort_timer:
            self._abort_timer.cancel()
        self._connection.connection_lost(exc)
        self._connection = asyncio.Protocol()  # the real one refers back to us

    def data_received(self, data: bytes) -> None:
        self._connection.data_received(data)

    def pause_writing(self) -> None:
        self._is_tls_full = True

    def resume_writing(self) -> None:
        self._is_tls_full = False
        self._loop.call_soon(self._write_a_slice)

    def write(self, data: Any) -> None:
        self.writelines([data])

    def writelines(self, list_of_data: Iterable[Any]) -> None:
        for data in list_of_data:
            view = memoryview(data)
            self._slices.extend(view[at : at + _SLICE_BYTES] for at in range(0, len(view), _SLICE_BYTES))
            self._sliced_bytes += len(view)
        self._write_a_slice()

    def get_write_buffer_size(self) -> int:
        return self._sliced_bytes + self._tls.get_write_buffer_size()

    def can_write_eof(self) -> bool:
        return False

    def pause_reading(self) -> None:
        self._tls.pause_reading()

    def resume_reading(self) -> None:
        self._tls.resume_reading()

    def is_closing(self) -> bool:
        return self._is_closing or self._tls.is_closing()

    def close(self) -> None:
        if not self._is_closing:
            self._is_closing = True
            self._write_a_slice()

    def abort(self) -> None:
        self._is_closing = True
        self._tls.abort()

    def _write_a_slice(self) -> None:
        """One for each turn of the loop, and only while the client keeps up."""
        if self._tls.is_closing():
            return
        if self._slices and not self._is_tls_full:
            self._sliced_bytes -= len(self._slices[0])
            self._tls.write(self._slices.popleft())
            if self._slices:
                self._loop.call_soon(self._write_a_slice)
        is_behind = self._is_tls_full or bool(self._slices)
        if is_behind != self._is_connection_paused:
            self._is_connection_paused = is_behind
            (self._connection.pause_writing if is_behind else self._connection.resume_writing)()
        if self._is_closing and not is_behind and not self._has_hung_up:
            self._hang_up()

    def _hang_up(self) -> None:
        self._has_hung_up = True
        self._abort_timer = self._loop.call_later(self._close_timeout_s, self._tls.abort)
        # The end of our input stands in for the client's goodbye.
        with contextlib.suppress(OSError), self._tls.get_extra_info("socket").dup() as twin:
            twin.shutdown(socket.SHUT_RD)
        self._tls.close()
