"""The client for asyncio."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping, Sequence
from typing import Any, Self

import httpx

from unbatch_client.calls import health
from unbatch_client.calls.model_calls import ModelCalls
from unbatch_client.calls.sending import Call, T
from unbatch_client.chunks import Chunks
from unbatch_client.deadline import PROBE_TIMEOUT_MICROS, READY_TIMEOUT_MICROS, Deadline
from unbatch_client.mapping import DEFAULT_CONCURRENCY, DEFAULT_ROWS_PER_REQUEST, RequestWindow, RowPacker
from unbatch_client.metadata import ModelMetadata
from unbatch_client.packing import Answers, Pack
from unbatch_client.result import Result
from unbatch_client.transport.adapters import AsyncAdapter
from unbatch_client.transport.asynchronous import AsyncTransport
from unbatch_client.transport.endpoint import DEFAULT_URL, Endpoint
from unbatch_client.transport.messages import Request
from unbatch_client.wire.codec import Parameter


class AsyncClient:
    """Has the methods of Client, for the tasks of one event loop to share. Cancelling a call withdraws it.

    Infer calls beyond `max_connections` wait their turn, so that gathering thousands doesn't use up
    the process's file descriptors. Streams have a limit of their own, since their readers may call infer.
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        api_key: str | None = None,
        tls: ssl.SSLContext | None = None,
        retries: int | None = None,
        binary: bool = True,
        transport: httpx.AsyncBaseTransport | None = None,
        max_connections: int = 200,
    ) -> None:
        if max_connections < 1:
            raise ValueError(f"max_connections is {max_connections}. Give 1 or more.")
        self._endpoint = Endpoint(url, api_key, tls)
        self._calls = ModelCalls(self._endpoint, retries, binary)
        self._transport = AsyncAdapter(transport) if transport else AsyncTransport(self._endpoint)
        self._turns = asyncio.Semaphore(max_connections)
        self._stream_turns = asyncio.Semaphore(max_connections)

    async def infer(
        self,
        model: str,
        inputs: object,
        *,
        parameters: Mapping[str, Parameter] | None = None,
        outputs: Sequence[str] | None = None,
        timeout_micros: int | None = None,
    ) -> Result:
        """See Client.infer."""
        deadline = Deadline(timeout_micros)
        return await self._run_in_turn(
            self._calls.infer(model, inputs, parameters, outputs, deadline), deadline
        )

    async def stream(
        self,
        model: str,
        inputs: object,
        *,
        parameters: Mapping[str, Parameter] | None = None,
        outputs: Sequence[str] | None = None,
        timeout_micros: int | None = None,
    ) -> AsyncGenerator[Result, None]:
        """See Client.stream."""
        deadline = Deadline(timeout_micros)
        await _take_turn(self._stream_turns, deadline)
        try:
            reply = await self._run(self._calls.open_stream(model, inputs, parameters, outputs, deadline))
            async with contextlib.aclosing(aiter(Chunks(model, reply))) as chunks:
                async for chunk in chunks:
                    yield chunk
        finally:
            self._stream_turns.release()

    async def map(
        self,
        model: str,
        rows: Iterable[object] | AsyncIterable[object],
        *,
        parameters: Mapping[str, Parameter] | None = None,
        outputs: Sequence[str] | None = None,
        timeout_micros: int | None = None,
        rows_per_request: int = DEFAULT_ROWS_PER_REQUEST,
        concurrency: int = DEFAULT_CONCURRENCY,
        progress: bool = False,
        keep_going: bool = False,
    ) -> AsyncGenerator[Result, None]:
        """See Client.map. `rows` may also be an async iterable."""

        async def infer(pack: Pack) -> Answers:
            call = self._calls.infer_pack(model, pack, parameters, outputs, timeout_micros, keep_going)
            return await self._run_in_turn(call, Deadline.within_map(timeout_micros))

        metadata = await self.metadata(model, timeout_micros=timeout_micros)
        packer = RowPacker(self._calls, model, metadata, rows_per_request, timeout_micros, keep_going)
        window = RequestWindow(packer, concurrency, progress)
        async with contextlib.aclosing(window.through_tasks(rows, infer, self._run)) as results:
            async for result in results:
                yield result

    async def metadata(self, model: str, *, timeout_micros: int | None = None) -> ModelMetadata:
        return await self._run(self._calls.metadata(model, Deadline.for_metadata(timeout_micros)))

    async def server_metadata(self, *, timeout_micros: int | None = None) -> dict[str, Any]:
        return await self._run(self._calls.server_metadata(Deadline.for_metadata(timeout_micros)))

    async def is_live(self, *, timeout_micros: int = PROBE_TIMEOUT_MICROS) -> bool:
        return await self._run(health.is_live(self._endpoint, Deadline(timeout_micros)))

    async def is_ready(self, model: str | None = None, *, timeout_micros: int = PROBE_TIMEOUT_MICROS) -> bool:
        return await self._run(health.is_ready(self._endpoint, model, Deadline(timeout_micros)))

    async def wait_until_ready(
        self, model: str | None = None, *, timeout_micros: int = READY_TIMEOUT_MICROS
    ) -> None:
        await self._run(health.wait_until_ready(self._endpoint, model, Deadline(timeout_micros)))

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def _run_in_turn(self, call: Call[T], deadline: Deadline) -> T:
        await _take_turn(self._turns, deadline)
        try:
            return await self._run(call)
        finally:
            self._turns.release()

    async def _run(self, call: Call[T]) -> T:
        """Takes each step that the call asks for, and returns its result."""
        try:
            step = next(call)
            while True:
                if not isinstance(step, Request):
                    await asyncio.sleep(step)
                    step = next(call)
                    continue
                try:
                    reply = await self._transport.exchange(step)
                except httpx.RequestError as error:
                    step = call.throw(error)
                else:
                    step = call.send(reply)
        except StopIteration as finished:
            result: T = finished.value
            return result


async def _take_turn(turns: asyncio.Semaphore, deadline: Deadline) -> None:
    if not turns.locked():  # the usual case, which needs no timer
        await turns.acquire()
        return
    try:
        async with asyncio.timeout(deadline.remaining_s()):
            await turns.acquire()
    except TimeoutError:
        raise deadline.exceeded() from None
