"""Makes an exchange of each request that a gRPC call brings, and is the Writer of its reply."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from urllib.parse import unquote

from grpc import StatusCode

from unbatch.api.grpc.intake import Intake
from unbatch.api.grpc.methods import METHODS, Method, unknown_method
from unbatch.api.grpc.status import error_status, joined, trailers
from unbatch.api.grpc.transport import Call
from unbatch.api.http.exchange import RPC, SMALL_BYTES, Exchange, ReplyStream
from unbatch.api.http.heads import LABEL, OWN_LABEL
from unbatch.api.http.messages import Body, error_reply
from unbatch.api.http.site import Site
from unbatch.api.protocols.codec import JSON_LENGTH
from unbatch.api.protocols.options import TIMEOUT
from unbatch.core.rendezvous import new_id
from unbatch_client.errors import InvalidArgument, Unavailable, UnbatchError

_NO_DEADLINE_MICROS = 1e15  # thirty years
_ABOUT_HTTP_BODIES = (b"content-encoding", JSON_LENGTH)


class OpenCall(ABC):
    """What unary calls and streams have in common."""

    method: Method

    def __init__(self, call: Call, site: Site, open_calls: set["OpenCall"], intake: Intake) -> None:
        self.waiting_since = 0.0  # for the client to send or to read, or else 0
        self._call = call
        self._site = site
        self._open_calls = open_calls
        self._intake = intake
        self._headers = {name.encode(): text.encode() for name, text in call.metadata if type(text) is str}
        for name in _ABOUT_HTTP_BODIES:
            self._headers.pop(name, None)
        label = self._headers.get(b"x-request-id", b"")
        self._label = label if LABEL.fullmatch(label) else b""
        self._unsent_bytes = 0

    @property
    def peer(self) -> str:
        return unquote(self._call.peer).partition(":")[2].rpartition(":")[0].strip("[]") or "-"

    def write(self, data: bytes) -> None:
        raise AssertionError("No exchange of a gRPC call is plain.")

    def open_stream(
        self, exchange: Exchange, header_lines: bytes, on_backlog: Callable[[bool], None]
    ) -> ReplyStream:
        raise AssertionError("No codec of a unary call streams.")

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def write_and_go_on(self, exchange: Exchange, status: int, header_lines: bytes, body: Body) -> None: ...

    @abstractmethod
    def wind_down(self) -> None:
        """The server is stopping, so the call should end once it has answered what it has taken."""

    def cut_off(self, text: str) -> None:
        self._call.cut_off(StatusCode.ABORTED, text)  # not UNAVAILABLE, as a reply may have been computed

    def _admit(self, exchange: Exchange) -> bool:
        """Checks the call before any message is read. False means that `exchange` has been refused."""
        self._open_calls.add(self)
        self._call.when_closed(self._on_closed)
        try:
            if self._call.path not in METHODS:
                raise unknown_method(self._call.path)
            self.method = METHODS[self._call.path]
            if not self.method.is_probe:
                self._site.access.check(exchange)
            is_brief_probe = self.method.is_probe and not self.method.streams
            if len(self._open_calls) > (limit := self._site.settings.max_connections) and not is_brief_probe:
                raise Unavailable(f"The server has max_connections ({limit}) gRPC calls open already.")
        except UnbatchError as error:
            self._refuse(exchange, error)
            return False
        return True

    def _new_exchange(self) -> Exchange:
        id, arrived_at = new_id(), self._site.turn.begin()
        label, headers = self._label or OWN_LABEL % id, self._headers.copy()
        return Exchange(id, label, arrived_at, RPC, self._call.path, headers, connection=self, is_plain=False)

    def _hand_on(self, exchange: Exchange, *, is_counted: bool) -> None:
        """Passes a request to the router. `is_counted` is whether it counts against max_buffered_bytes."""
        try:
            if is_counted:
                self._site.budget.reserve(exchange, len(exchange.body))
        except UnbatchError as error:
            self._refuse(exchange, error)
            return
        self._site.turn.begin()
        self._site.turn.exchanges.append(exchange)

    def _refuse(self, exchange: Exchange, error: UnbatchError) -> None:
        self._site.refusals_by_status[error.status] += 1
        self._site.observe(exchange)
        exchange.reply(*error_reply(error))

    def _abandon(self, exchange: Exchange) -> None:
        self._site.budget.release(exchange)
        exchange.abandon()

    def _count_unsent(self, nbytes: int) -> None:
        self._site.budget.recount(self._unsent_bytes, nbytes)
        self._unsent_bytes = nbytes

    def _on_closed(self) -> None:
        self._open_calls.discard(self)
        if self._unsent_bytes:
            self._count_unsent(0)


class UnaryCall(OpenCall):
    """One request, and one reply."""

    def receive(self) -> None:
        self.waiting_since = time.monotonic()
        self._call.receive(self._on_message)

    def refuse(self, error: UnbatchError) -> None:
        self._refuse(self._exchange, error)

    def start(self) -> None:
        self._exchange = exchange = self._new_exchange()
        micros_left = (self._call.deadline - time.time()) * 1e6
        if micros_left < _NO_DEADLINE_MICROS:
            exchange.headers.setdefault(TIMEOUT, b"%d" % max(micros_left, 0))
        if self._admit(exchange):
            self._intake.join(self)

    def write_and_go_on(self, exchange: Exchange, status: int, header_lines: bytes, body: Body) -> None:
        self._site.budget.release(exchange)
        self.waiting_since = time.monotonic()
        metadata = trailers(exchange.label, header_lines)
        if status != 200:
            self._call.end(*error_status(status, body), metadata)
            return
        self._call.end(StatusCode.OK, "", metadata, message := joined(body))
        if len(message) > SMALL_BYTES:
            self._count_unsent(len(message))

    def wind_down(self) -> None:
        pass

    def _on_message(self, message: bytes | None) -> None:
        self.waiting_since = 0.0
        self._intake.leave(self)
        if message is None:
            self.refuse(InvalidArgument("The call ended without a message."))
        else:
            self._exchange.body = message
            self._hand_on(self._exchange, is_counted=len(message) > self._site.budget.uncounted_body_bytes)

    def _on_closed(self) -> None:
        super()._on_closed()
        if not self._exchange.body:
            self._intake.leave(self)
        if self._exchange.connection:
            self._abandon(self._exchange)
