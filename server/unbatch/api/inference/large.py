"""Decodes large bodies and encodes large replies away from the event loop, so that they hold nobody up.

Large binary bodies and uploads go to a thread, as copying them lets go of the interpreter lock. Large
JSON and great numbers of strings go to another process.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

import numpy as np
from msgspec.structs import replace

from unbatch.api.http.budget import Budget
from unbatch.api.http.compression import decompress
from unbatch.api.http.exchange import SMALL_BYTES, Exchange
from unbatch.api.http.messages import HttpRequest, Replies
from unbatch.api.inference.offload import Offloader
from unbatch.api.protocols.addressing import read_model_name, usual_model_name
from unbatch.api.protocols.codec import (
    QUICK_JSON_BYTES,
    Codec,
    QuickDecoder,
    announced_json_bytes,
)
from unbatch.api.protocols.options import TIMEOUT
from unbatch.api.settings import ServerSettings
from unbatch.batching.unbatch import Answer
from unbatch.batching.uneven import UnevenRows
from unbatch.models.mixed_request import MixedRequest
from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch.workers.long_text import pack_long_texts
from unbatch.workers.process import THREAD_COPY_BYTES
from unbatch_client.errors import DeadlineExceeded, TooLarge, Unavailable, UnbatchError
from unbatch_client.wire.codec import Decoder
from unbatch_client.wire.datatypes import Array

# Each takes a few milliseconds at worst.
_QUICK_JSON_VALUES = 2**16
_QUICK_STRINGS = 2**12
_QUICK_STRING_BYTES = 2**21
_QUICK_SKIM_BYTES = 2**20  # of JSON in which only one field is read

_VALUES_PER_UNEVEN_ROW = 64  # each row is written by itself, which takes as long as this many values
_TIMER_TICK_S = 0.001  # a timer may be this early
_ENCODING = b"content-encoding"

_tasks: set[asyncio.Task[None]] = set()  # the loop itself doesn't keep them alive


class LargeMessages:
    def __init__(self, settings: ServerSettings, budget: Budget) -> None:
        self.reserve_answer = budget.reserve_answer
        decoder = Decoder(settings.max_json_depth, settings.max_strings, settings.max_body_bytes)
        self.quick_decoder = QuickDecoder(decoder, _QUICK_STRINGS)
        self._max_body_bytes = settings.max_body_bytes
        self._budget = budget
        self._decompressing = asyncio.Lock()
        self._offloader = Offloader()

    def is_quick_to_decode(
        self, exchange: Exchange, json_bytes: Callable[[HttpRequest], int] = announced_json_bytes
    ) -> bool:
        """A small compressed body is decompressed on the way."""
        if _ENCODING in exchange.headers:
            if len(exchange.body) > QUICK_JSON_BYTES:
                return False
            try:
                limit = min(QUICK_JSON_BYTES, self._max_body_bytes)
                self._set_plain_body(exchange, decompress(exchange.body, exchange.headers[_ENCODING], limit))
            except TooLarge:
                return False
        return len(exchange.body) <= THREAD_COPY_BYTES and json_bytes(exchange) <= QUICK_JSON_BYTES

    async def decompress(self, exchange: Exchange) -> None:
        if encoding := exchange.headers.get(_ENCODING):
            # One at a time, since each may take max_body_bytes before it can be counted.
            async with self._decompressing:
                body = await asyncio.to_thread(decompress, exchange.body, encoding, self._max_body_bytes)
            self._set_plain_body(exchange, body)

    async def decode(self, codec: Codec[Any], exchange: Exchange) -> tuple[Request, Any]:
        async with _within_header_deadline(exchange):
            await self.decompress(exchange)
            if codec.json_bytes(exchange) <= QUICK_JSON_BYTES:
                with contextlib.suppress(TooLarge):
                    return await asyncio.to_thread(codec.decode, exchange)
            head = HttpRequest(*(getattr(exchange, field) for field in HttpRequest.__struct_fields__))
            body = np.frombuffer(exchange.body, np.uint8)
            return await self._offloader.run(len(body), _decode, codec, replace(head, body=b""), body)

    async def model_name(self, exchange: Exchange) -> str | None:
        """Of a request that names its model in its body."""
        async with _within_header_deadline(exchange):
            await self.decompress(exchange)
            if len(exchange.body) <= _QUICK_SKIM_BYTES and (name := usual_model_name(exchange.body)):
                return name
            body = np.frombuffer(exchange.body, np.uint8)
            return await self._offloader.run(len(body), _model_name, body, self.quick_decoder.max_json_depth)

    async def encode(
        self, codec: Codec[Any], exchange: Exchange, timeout_micros: int, outputs: Answer, *arguments: Any
    ) -> Replies:
        """`arguments` are the rest of those that `Codec.encode` takes."""
        nbytes = sum(map(_answer_bytes, outputs.values()))
        try:
            self._budget.reserve_answer(exchange, nbytes)
        except Unavailable as error:  # which would promise that nothing was computed
            raise UnbatchError(f"The answer was computed, but there is no room to hold it. {error}") from None
        async with _within(exchange, timeout_micros, "answer was still being encoded"):
            header_lines, parts = await self._offloader.run(nbytes, _encode, codec, outputs, *arguments)
        return Replies([header_lines], [[part.data for part in parts]])

    async def stop(self) -> None:
        await self._offloader.stop()

    def _set_plain_body(self, exchange: Exchange, body: Any) -> None:
        """What a body grows to counts against max_buffered_bytes."""
        if len(body) > self._budget.uncounted_body_bytes:
            self._budget.reserve(exchange, len(body))
        exchange.body = body
        del exchange.headers[_ENCODING]


def continue_in_task(
    exchange: Exchange, work: Coroutine[Any, Any, None], on_error: Callable[[Exchange, BaseException], None]
) -> None:
    """Runs `work` for an exchange, and cancels it if the client hangs up."""

    def on_done(task: asyncio.Task[None]) -> None:
        _tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            on_error(exchange, error)

    task = asyncio.create_task(work)
    _tasks.add(task)
    task.add_done_callback(on_done)
    exchange.on_hang_up = lambda _: task.cancel()


def is_quick_to_encode(codec: Codec[Any], options: Any, outputs: Answer) -> bool:
    for name, output in outputs.items():
        if isinstance(output, UnevenRows):
            size = output.padded_size if codec.needs_padding(options) else output.values.size
            if size + _VALUES_PER_UNEVEN_ROW * len(output.shapes) > _QUICK_JSON_VALUES:
                return False
            output = output.values
        if output.dtype.hasobject:
            if output.size > _QUICK_STRINGS or _answer_bytes(output) > _QUICK_STRING_BYTES:
                return False
        elif output.size > _QUICK_JSON_VALUES and not codec.is_binary(options, name):
            return False
    return True


@contextlib.asynccontextmanager
async def _within(exchange: Exchange, timeout_micros: int | None, doing: str) -> AsyncIterator[None]:
    waited_s = time.monotonic() - exchange.arrived_at - _TIMER_TICK_S
    try:
        async with asyncio.timeout(None if timeout_micros is None else timeout_micros / 1e6 - waited_s):
            yield
    except TimeoutError:
        raise DeadlineExceeded(f"The {doing} when timeout_micros passed.") from None


def _within_header_deadline(exchange: Exchange) -> contextlib.AbstractAsyncContextManager[None]:
    """A deadline inside the body can't be known yet, but one in a header can."""
    return _within(exchange, exchange.header_number(TIMEOUT), "request was still being decoded")


def _answer_bytes(output: Array | UnevenRows) -> int:
    """Roughly. Strings are measured unless their number alone makes them large."""
    array = output.values if isinstance(output, UnevenRows) else output
    if array.dtype.hasobject and array.nbytes <= THREAD_COPY_BYTES:
        return array.nbytes + sum(map(len, array.flat))
    return array.nbytes


# These run in the helper process. Large data travels both ways as arrays, which are copied without the lock.


def _decode(codec: Codec[Any], head: HttpRequest, body: Array) -> tuple[Request, Any]:
    request, options = codec.decode(replace(head, body=body.data))
    if isinstance(request, MixedRequest):
        return replace(request, parts=[_as_arrays(codec.signature, part) for part in request.parts]), options
    return _as_arrays(codec.signature, request), options


def _as_arrays(signature: Signature, request: Request) -> Request:
    if request.layout.nbytes <= SMALL_BYTES:  # an array is slow to pickle, and a request may have many parts
        return request
    arrays = request.arrays(signature)
    for name in signature.string_inputs:
        pack_long_texts(arrays[name])
    return replace(request, inputs=arrays)


def _model_name(body: Array, max_json_depth: int) -> str | None:
    return read_model_name(body.data, max_json_depth)


def _encode(codec: Codec[Any], *arguments: Any) -> tuple[bytes, list[Array]]:
    (header_lines,), (body,) = codec.encode(*arguments)
    return header_lines, [
        np.frombuffer(part, np.uint8) for part in ([body] if isinstance(body, bytes) else body)
    ]
