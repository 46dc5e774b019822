"""One inference over HTTP, in any protocol: decode, submit, encode, respond.

It is written with callbacks because a task and a future would be a large share of a small one's cost.
The fast path and the FastAPI routes both run it, so they can't disagree.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, Self

from unbatch.api.dialect import Dialect
from unbatch.api.messages import HttpRequest, Reply, Respond
from unbatch.api.transcoder import is_quick_to_encode
from unbatch.engine.answers import Outputs
from unbatch.engine.dispatcher import Dispatcher
from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch.ops.timing import Alarm
from unbatch_client.errors import DeadlineExceeded, InvalidArgument, UnbatchError

if TYPE_CHECKING:
    from unbatch.api.gateway import Gateway

log = logging.getLogger("unbatch")

_SERVER_TIMING = b"server-timing: queue;dur=%.3f, compute;dur=%.3f, batch;desc=%d\r\n"


class Inference:
    """It is its own request's waiter."""

    __slots__ = (
        "_context",
        "_dialect",
        "_gateway",
        "_http",
        "_model",
        "_name",
        "_request",
        "_respond",
        "_task",
    )

    def __init__(
        self, gateway: "Gateway", dialect: Dialect, model_name: str, http: HttpRequest, respond: Respond
    ) -> None:
        self._gateway = gateway
        self._dialect = dialect
        self._name = model_name
        self._http = http
        self._respond = respond
        self._model: Dispatcher | None = None
        self._request: Request | None = None
        self._context: Any = None
        self._task: asyncio.Task[None] | None = None

    def start(self) -> Self:
        gateway = self._gateway
        try:
            self._model = model = gateway.repository.find(self._name)
            if gateway.limits.buffered_bytes:
                gateway.limits.check_room(0)  # replies that nobody reads can use it all up
            if self._http.head.fault:
                raise InvalidArgument(self._http.head.fault)
            if decoded := gateway.transcoder.decode_if_quick(self._dialect, model.signature, self._http):
                self._submit(model, *decoded)
            else:
                self._continue_in_task(self._decode_slowly(model))
        except Exception as error:
            self.set_exception(error)
        return self

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()
        if self._model and self._request:
            self._model.withdraw(self._request)

    def set_result(self, outputs: Outputs) -> None:
        assert self._model
        dialect, signature = self._dialect, self._model.signature
        try:
            if is_quick_to_encode(dialect, self._context, outputs):
                header_lines, body = dialect.encode(signature, self._context, outputs)
                self._finish(Reply(200, header_lines, body))
            else:
                self._continue_in_task(self._encode_slowly(signature, outputs))
        except Exception as error:
            self.set_exception(error)

    def set_exception(self, error: BaseException) -> None:
        try:
            self._finish(self._dialect.error_reply(as_unbatch_error(error, self._http)))
        except Exception:  # the engine may be part way through answering a batch
            log.exception("The server failed to answer request %r.", self._http.id.decode())

    async def _decode_slowly(self, model: Dispatcher) -> None:
        # A deadline inside the body can't be known yet, but one in a header can.
        stated_micros = self._http.head.timeout_micros
        alarm = Alarm(self._expire)
        if stated_micros is not None:
            alarm.set(self._http.arrived_at + stated_micros / 1e6)
        with contextlib.closing(alarm):
            decoded = await self._gateway.transcoder.decode(self._dialect, model.signature, self._http)
        if self._gateway.repository.models.get(self._name) is model:
            self._submit(model, *decoded)
        else:
            self.start()  # a reload replaced the model, and perhaps its signature

    def _expire(self) -> None:
        self.cancel()
        self.set_exception(
            DeadlineExceeded("The request was still being decoded when timeout_micros passed.")
        )

    def _submit(self, model: Dispatcher, request: Request, context: Any) -> None:
        http = self._http
        request.arrived_at = http.arrived_at
        request.label = f"{http.id.decode()} ({request.label})" if request.label else http.id.decode()
        if (in_header := http.head.timeout_micros) is not None:
            in_body = request.timeout_micros
            request.timeout_micros = in_header if in_body is None else min(in_header, in_body)
        self._request, self._context = request, context
        model.submit(request, self)

    async def _encode_slowly(self, signature: Signature, outputs: Outputs) -> None:
        encoded = await self._gateway.transcoder.encode(self._dialect, signature, self._context, outputs)
        self._finish(Reply(200, *encoded))

    def _continue_in_task(self, work: Coroutine[Any, Any, None]) -> None:
        def on_done(task: asyncio.Task[None]) -> None:
            if self._task is task:
                self._task = None
            if not task.cancelled() and (error := task.exception()):
                self.set_exception(error)

        self._task = asyncio.create_task(work)
        self._task.add_done_callback(on_done)

    def _finish(self, reply: Reply) -> None:
        request, now = self._request, time.monotonic()
        queue_s, compute_s = request.timing_s(now) if request else (0.0, 0.0)
        batch_size = request.batch_size if request else 0
        reply.header_lines += _SERVER_TIMING % (queue_s * 1e3, compute_s * 1e3, batch_size)
        self._respond(reply)
        if self._model:
            self._model.stats.record_reply(reply.status, now - self._http.arrived_at, queue_s, compute_s)


def as_unbatch_error(error: BaseException, http: HttpRequest) -> UnbatchError:
    if isinstance(error, UnbatchError):
        return error
    label = http.id.decode()
    log.error("The server failed on request %r.", label, exc_info=error, extra={"request_id": label})
    return UnbatchError("The server failed on this request. Its log has the cause.")
