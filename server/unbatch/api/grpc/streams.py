"""A call that streams. Its requests are read as they come, and each is answered when it is ready."""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import Callable

import msgspec
from grpc import StatusCode

from unbatch.api.grpc.calls import OpenCall
from unbatch.api.grpc.codec import Address
from unbatch.api.grpc.decoupled import empty_reply, stream_reply
from unbatch.api.grpc.infer import Infer
from unbatch.api.grpc.status import error_status, joined, trailers
from unbatch.api.http.exchange import SMALL_BYTES, Exchange
from unbatch.api.http.messages import Body
from unbatch_client.errors import UnbatchError

# Requests that are open and replies that are unsent. Beyond this, or max_body_bytes, the client must wait.
_MAX_HELD = 1024
_SMALL_MESSAGE_BYTES = 2**20


class Stream(OpenCall):
    """A streaming call that its first error ends, such as reflection or a health watch."""

    def start(self) -> None:
        self._open: dict[int, Exchange] = {}
        self._open_bytes = 0
        self._unsent: deque[bytes] = deque()  # the first is being sent
        self._on_backlog: dict[int, Callable[[bool], None]] = {}  # of the replies that come in pieces
        self._is_behind = self._has_failed = False
        self.sends_small_messages = False  # going by its last
        self._ending: tuple[StatusCode, str] | None = None  # once no more requests will be read
        self._admit(head := self._new_exchange())
        head.connection = None
        self._advance()

    def write_and_go_on(self, exchange: Exchange, status: int, header_lines: bytes, body: Body) -> None:
        self._forget(exchange)
        if status == 200:
            self._send(joined(body))
        else:
            self._fail(*error_status(status, body))
        self._advance()

    def open_stream(
        self, exchange: Exchange, header_lines: bytes, on_backlog: Callable[[bool], None]
    ) -> "_Pieces":
        self._on_backlog[exchange.id] = on_backlog
        if self._is_behind:
            on_backlog(True)
        return _Pieces(self, exchange)

    def write_piece(self, message: bytes) -> None:
        if message:
            self._send(message)

    def end_pieces(self, exchange: Exchange) -> None:
        self._forget(exchange)
        self._advance()

    def wind_down(self) -> None:
        ending = StatusCode.UNAVAILABLE, "The server is shutting down. What has no reply was not computed."
        if self.method.is_probe:  # a watch never ends by itself
            self._fail(*ending)
        self._ending = self._ending or ending
        self._advance()

    def _on_message(self, message: bytes | None) -> None:
        self._intake.listeners.discard(self)
        if message is None:
            self._ending = self._ending or (StatusCode.OK, "")
        elif not self._ending:
            exchange = self._new_exchange()
            exchange.body, self.sends_small_messages = message, len(message) <= _SMALL_MESSAGE_BYTES
            self._take(exchange)
            if self.method.is_probe:  # a watch has one request
                self._ending = self._ending or (StatusCode.OK, "")
        self._advance()

    def _take(self, exchange: Exchange) -> None:
        nbytes = len(exchange.body)
        self._open[exchange.id] = exchange
        self._open_bytes += nbytes
        # One small request is free, as on an HTTP connection.
        self._hand_on(
            exchange, is_counted=nbytes > self._site.budget.uncounted_body_bytes or len(self._open) > 1
        )

    def _forget(self, exchange: Exchange) -> None:
        self._site.budget.release(exchange)
        self._on_backlog.pop(exchange.id, None)
        if self._open.pop(exchange.id, None):
            self._open_bytes -= len(exchange.body)

    def _fail(self, code: StatusCode, text: str) -> None:
        """Ends the stream after the replies that are ready."""
        if self._has_failed:
            return
        self._has_failed = True
        if code is StatusCode.UNAVAILABLE and self._owes_replies():
            code = StatusCode.ABORTED  # those may have been computed
        self._ending = code, text
        # Not now, as the engine may be in the middle of telling us about the others.
        asyncio.get_running_loop().call_soon(self._abandon_all)

    def _owes_replies(self) -> bool:
        return False

    def _abandon_all(self) -> None:
        for exchange in list(self._open.values()):
            self._forget(exchange)
            exchange.abandon()
        self._advance()

    def _send(self, message: bytes) -> None:
        self._unsent.append(message)
        self._change_unsent(len(message))
        if len(self._unsent) == 1:
            self.waiting_since = time.monotonic()
            self._call.send(message, self._on_sent)

    def _on_sent(self, _: object) -> None:
        if not self._unsent:  # the call has closed
            return
        sent = self._unsent.popleft()
        self.waiting_since = time.monotonic() if self._unsent else 0.0
        if self._unsent:
            self._call.send(self._unsent[0], self._on_sent)
        self._change_unsent(-len(sent))
        self._advance()

    def _change_unsent(self, extra_bytes: int) -> None:
        self._count_unsent(self._unsent_bytes + extra_bytes)
        if self._is_behind != (self._unsent_bytes > SMALL_BYTES):
            self._is_behind = not self._is_behind
            for on_backlog in list(self._on_backlog.values()):
                on_backlog(self._is_behind)

    def _advance(self) -> None:
        """Reads on if there is room, or ends the call if nothing is left to do."""
        if self._call.has_ended:
            return
        held, listeners = len(self._open) + len(self._unsent), self._intake.listeners
        if self._ending:
            if not held:
                self._call.end(*self._ending, trailers(self._label, b"") if self._label else ())
        elif self not in listeners and (not held or (held < _MAX_HELD and self._has_room())):
            listeners.add(self)
            self._call.receive(self._on_message)

    def _has_room(self) -> bool:
        budget = self._site.budget
        return (
            self._open_bytes + self._unsent_bytes < budget.max_body_bytes
            # Waiting is better than a refusal, and leaves room for other callers.
            and budget.buffered_bytes < self._site.settings.max_buffered_bytes / 2
        )

    def _on_closed(self) -> None:
        super()._on_closed()
        self._unsent.clear()
        self._abandon_all()
        self._intake.listeners.discard(self)


class InferStream(Stream):
    """Triton's ModelStreamInfer. A request's error is its reply, and the stream goes on.

    Requests without an id are answered in order, as their caller has no other way to pair the replies.
    """

    def start(self) -> None:
        self._in_order: OrderedDict[int, bytes | None] = OrderedDict()  # each one's reply, once it is ready
        self._errors_end_it = self._headers.get(b"triton_grpc_error") == b"true"
        super().start()

    def write_and_go_on(self, exchange: Exchange, status: int, header_lines: bytes, body: Body) -> None:
        if exchange.id not in self._open or (status != 200 and self._errors_end_it):
            super().write_and_go_on(exchange, status, header_lines, body)
            return
        if status == 200:
            message = stream_reply(joined(body), is_final=True)
        else:
            message = empty_reply(_address(exchange), error_status(status, body)[1])
        self._forget(exchange)
        if exchange.id in self._in_order:
            self._in_order[exchange.id] = message
            self._change_unsent(len(message))
            self._send_in_order()
        else:
            self._send(message)
        self._advance()

    def open_stream(
        self, exchange: Exchange, header_lines: bytes, on_backlog: Callable[[bool], None]
    ) -> "_Pieces":
        self._in_order.pop(exchange.id, None)  # its chunks go as they come
        self._send_in_order()
        return super().open_stream(exchange, header_lines, on_backlog)

    def _take(self, exchange: Exchange) -> None:
        if not _address(exchange).id:
            self._in_order[exchange.id] = None
        super()._take(exchange)

    def _send_in_order(self) -> None:
        while message := self._in_order.get(first := next(iter(self._in_order), 0)):
            del self._in_order[first]
            self._change_unsent(-len(message))
            self._send(message)

    def _owes_replies(self) -> bool:
        return bool(self._open) or any(self._in_order.values())

    def _has_room(self) -> bool:
        return len(self._in_order) < _MAX_HELD and super()._has_room()


def _address(exchange: Exchange) -> Address:
    try:
        return Infer.read_address(exchange.body)
    except UnbatchError:  # which is its reply
        return Address("", "")


class _Pieces:
    """The ReplyStream for one request's reply, which goes out as several messages."""

    def __init__(self, stream: Stream, exchange: Exchange) -> None:
        self._stream = stream
        self._exchange = exchange

    def write(self, body: Body) -> None:
        self._stream.write_piece(joined(body))

    def end(self, body: Body, *, is_complete: bool) -> None:
        exchange = self._exchange
        exchange.connection = exchange.on_hang_up = None
        if is_complete:
            self.write(body)
            self._stream.end_pieces(exchange)
        else:
            self._stream.write_and_go_on(exchange, msgspec.json.decode(joined(body))["status"], b"", body)
