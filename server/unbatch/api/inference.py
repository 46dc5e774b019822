"""One inference over HTTP, in any protocol: decode, submit, encode, respond.

It is written with callbacks because a task for each request is a large share of a small one's cost.
The fast path and the FastAPI routes both run it, so they can't disagree.
"""

import asyncio
import contextlib
import contextvars
import logging
import time
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, Self

from unbatch.api.dialect import Dialect
from unbatch.api.messages import HttpRequest, Reply, Respond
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
_NO_CONTEXT = contextvars.Context()  # saves copying the current one for every request


class Inference:
    __slots__ = (
        "_context",
        "_dialect",
        "_gateway",
        "_http",
        "_model",
        "_name",
        "_request",
        "_respond",
        "_step",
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
        self._step: asyncio.Future[Any] | None = None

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
            self._fail(error)
        return self

    def cancel(self) -> None:
        step, self._step = self._step, None
        if step:
            step.cancel()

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
        self._fail(DeadlineExceeded("The request was still being decoded when timeout_micros passed."))

    def _submit(self, model: Dispatcher, request: Request, context: Any) -> None:
        http = self._http
        request.arrived_at = http.arrived_at
        request.label = f"{http.id.decode()} ({request.label})" if request.label else http.id.decode()
        if (in_header := http.head.timeout_micros) is not None:
            in_body = request.timeout_micros
            request.timeout_micros = in_header if in_body is None else min(in_header, in_body)
        self._request, self._context = request, context
        self._step = future = model.submit(request)
        future.add_done_callback(self._on_answer, context=_NO_CONTEXT)

    def _on_answer(self, future: asyncio.Future[Outputs]) -> None:
        self._step = None
        if future.cancelled():
            return
        if error := future.exception():
            self._fail(error)
            return
        assert self._model
        outputs, signature = future.result(), self._model.signature
        try:
            if self._gateway.transcoder.is_quick_to_encode(self._dialect, self._context, outputs):
                self._finish(Reply(200, *self._dialect.encode(signature, self._context, outputs)))
            else:
                self._continue_in_task(self._encode_slowly(signature, outputs))
        except Exception as error:
            self._fail(error)

    async def _encode_slowly(self, signature: Signature, outputs: Outputs) -> None:
        encoded = await self._gateway.transcoder.encode(self._dialect, signature, self._context, outputs)
        self._finish(Reply(200, *encoded))

    def _continue_in_task(self, work: Coroutine[Any, Any, None]) -> None:
        def on_done(task: asyncio.Task[None]) -> None:
            if self._step is task:
                self._step = None
            if not task.cancelled() and (error := task.exception()):
                self._fail(error)

        self._step = asyncio.create_task(work)
        self._step.add_done_callback(on_done)

    def _fail(self, error: BaseException) -> None:
        self._finish(self._dialect.error_reply(as_unbatch_error(error, self._http)))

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
