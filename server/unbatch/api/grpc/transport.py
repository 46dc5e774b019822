"""grpcio's core, driven from the event loop.

grpcio's two public servers are built on a completion queue: an operation is started with a tag, and the tag
comes out of the queue when it is done. They add a thread or several tasks for each call, which costs more
than all the rest. So we use the queue itself, with callbacks as tags. It is not documented, and only this
file knows of it.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import grpc
from grpc._cython import cygrpc

Metadata: TypeAlias = Sequence[tuple[bytes, bytes]]

_CALLS_AWAITED = 64  # so that a burst of calls can be taken in one turn of the loop
_LONGEST_TURN_S = 0.003  # taking a large message out of the queue copies it
_AT_ONCE = 0  # a deadline that has passed
_NO_FLAGS = 0


class Call:
    """One call. It takes one `receive` and one `send` at a time. Once it has closed, both do nothing."""

    def __init__(self, event: Any) -> None:
        self.path: bytes = event.call_details.method
        self.deadline: float = event.call_details.deadline  # by time.time(), and far off if there is none
        self.metadata: Sequence[tuple[str, str | bytes]] = event.invocation_metadata
        self.has_ended = False
        self._call = event.call
        self._has_sent_head = False

    @property
    def peer(self) -> str:
        """The client's address, such as ipv4:127.0.0.1:50000."""
        return str(self._call.peer().decode()) if self._call else ""

    def when_closed(self, on_closed: Callable[[], None]) -> None:
        """Calls `on_closed` once the status has gone out, the client has left, or the deadline has passed."""

        def close(_: object) -> None:
            self._call, self.has_ended = None, True  # the server can't stop while we hold it
            on_closed()

        self._call.start_server_batch((cygrpc.ReceiveCloseOnServerOperation(_NO_FLAGS),), close)

    def receive(self, on_message: Callable[[bytes | None], None]) -> None:
        """Asks for the next message. `on_message` gets None if the client has no more to send."""

        def deliver(event: Any) -> None:
            if event.success and not self.has_ended:
                on_message(event.batch_operations[0].message())

        if not self.has_ended:
            self._call.start_server_batch((cygrpc.ReceiveMessageOperation(_NO_FLAGS),), deliver)

    def send(self, message: bytes, on_sent: Callable[[object], None]) -> None:
        self._write([cygrpc.SendMessageOperation(message, _NO_FLAGS)], on_sent)

    def end(self, code: grpc.StatusCode, text: str, trailers: Metadata, message: bytes | None = None) -> None:
        operations = [cygrpc.SendStatusFromServerOperation(trailers, code.value[0], text.encode(), _NO_FLAGS)]
        if message is not None:
            operations.append(cygrpc.SendMessageOperation(message, _NO_FLAGS))
        self._write(operations, _ignore)
        self.has_ended = True

    def cut_off(self, code: grpc.StatusCode, text: str) -> None:
        """Ends the call now, and drops whatever has not been sent."""
        if self._call:
            self.has_ended = True
            self._call.cancel(code.value[0], text.encode())

    def _write(self, operations: list[Any], on_done: Callable[[object], None]) -> None:
        if self.has_ended:
            return
        if not self._has_sent_head:
            self._has_sent_head = True
            # It is empty, because a client's retry policy applies only to an error that comes without one.
            operations.append(cygrpc.SendInitialMetadataOperation(None, _NO_FLAGS))
        self._call.start_server_batch(operations, on_done)


class Transport:
    """A thread waits for the queue's next event. The loop then takes all that are ready, while it rests."""

    def __init__(self, options: Mapping[str, int], on_call: Callable[[Call], None]) -> None:
        self._on_call = on_call
        self._loop = asyncio.get_running_loop()
        self._queue = cygrpc.CompletionQueue()
        self._server = cygrpc.Server([(name.encode(), value) for name, value in options.items()], False)
        self._server.register_completion_queue(self._queue)
        self._thread = threading.Thread(target=self._wait_for_events, name="unbatch-grpc", daemon=True)
        self._queue_is_empty = threading.Lock()  # the thread acquires it, and the loop releases it
        self._is_accepting = False
        self._stopped: asyncio.Future[None] = self._loop.create_future()

    def listen(self, address: str, credentials: grpc.ServerCredentials | None) -> int:
        """Returns the port, or 0 if it can't be had."""
        secured = [credentials._credentials] if credentials else []
        if port := self._server.add_http2_port(address.encode(), *secured):
            self._server.start()
            self._is_accepting = True
            for _ in range(_CALLS_AWAITED):
                self._await_call()
            self._thread.start()
        return int(port)

    def stop_accepting(self) -> None:
        """Closes the port, and tells clients to take new calls elsewhere. Those that are open go on."""
        if self._is_accepting:
            self._is_accepting = False
            self._server.shutdown(self._queue, lambda _: self._stopped.set_result(None))

    async def close(self, patience_s: float) -> None:
        """Stops the server, after giving connections `patience_s` to deliver what was written to them."""
        self.stop_accepting()
        await asyncio.wait([self._stopped], timeout=patience_s)
        self._server.cancel_all_calls()
        await self._stopped
        self._server.destroy()
        self._queue.shutdown()
        await asyncio.to_thread(self._thread.join)

    def _await_call(self) -> None:
        self._server.request_call(self._queue, self._queue, self._accept)

    def _accept(self, event: Any) -> None:
        if self._is_accepting:
            self._await_call()
        if event.success:
            self._on_call(Call(event))

    def _wait_for_events(self) -> None:
        self._queue_is_empty.acquire()
        while (event := self._queue.poll()).tag:  # the queue's own shutdown has none
            self._loop.call_soon_threadsafe(self._handle_events, event)
            del event  # which holds its call
            self._queue_is_empty.acquire()

    def _handle_events(self, event: Any) -> None:
        ends_at = time.monotonic() + _LONGEST_TURN_S
        while time.monotonic() < ends_at:
            if not event.tag:
                self._queue_is_empty.release()
                return
            try:
                event.tag(event)
            except Exception as error:  # the other calls must go on
                self._loop.call_exception_handler({"message": "A gRPC call failed.", "exception": error})
            event = self._queue.poll(_AT_ONCE)
        self._loop.call_soon(self._handle_events, event)


def _ignore(_: object) -> None:
    pass
