"""The client for asyncio."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping, Sequence
from typing import Any, Self

import httpx

from unbatch_client.calls import Call, Calls, T, ready_path
from unbatch_client.chunks import Chunks
from unbatch_client.deadline import PROBE_TIMEOUT_MICROS, READY_TIMEOUT_MICROS, Deadline
from unbatch_client.endpoint import DEFAULT_URL, STREAMED, Endpoint
from unbatch_client.mapping import DEFAULT_CONCURRENCY, RowStream
from unbatch_client.metadata import ModelMetadata
from unbatch_client.packing import DEFAULT_ROWS_PER_REQUEST, Answers, Pack
from unbatch_client.result import Result
from unbatch_client.transport.asynchronous import AsyncTransport
from unbatch_client.transport.streaming import AsyncStreams
from unbatch_client.wire.codec import Parameter


class AsyncClient:
    """Client's twin, which the tasks of one event loop may share. Cancelling a call withdraws it.

    Infer calls beyond `max_connections` wait their turn, so that gathering thousands doesn't use up
    the process's file descriptors. Streams have as many again, as their readers may call infer.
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
        endpoint = Endpoint(url, api_key, tls)
        self._calls = Calls(endpoint, retries, binary)
        self._transport = transport or AsyncTransport(endpoint)
        self._turns = asyncio.Semaphore(max_connections)
        self._stream_transport = transport or AsyncStreams(endpoint)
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
            response = await self._run(self._calls.open_stream(model, inputs, parameters, outputs, deadline))
            async with contextlib.aclosing(aiter(Chunks(response))) as chunks:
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

        async def describe() -> ModelMetadata:
            return await self.metadata(model, timeout_micros=timeout_micros)

        async def keeps_rows_apart() -> bool | None:
            return await self._run(self._calls.keeps_rows_apart(model, Deadline.for_metadata(timeout_micros)))

        stream = RowStream(await describe(), rows_per_request, concurrency, progress, keep_going)
        async with contextlib.aclosing(
            stream.through_tasks(rows, infer, describe, keeps_rows_apart)
        ) as results:
            async for result in results:
                yield result

    async def metadata(self, model: str, *, timeout_micros: int | None = None) -> ModelMetadata:
        return await self._run(self._calls.metadata(model, Deadline.for_metadata(timeout_micros)))

    async def server_metadata(self, *, timeout_micros: int | None = None) -> dict[str, Any]:
        return await self._run(self._calls.server_metadata(Deadline.for_metadata(timeout_micros)))

    async def is_live(self, *, timeout_micros: int = PROBE_TIMEOUT_MICROS) -> bool:
        return await self._run(self._calls.probe("/v2/health/live", Deadline(timeout_micros)))

    async def is_ready(self, model: str | None = None, *, timeout_micros: int = PROBE_TIMEOUT_MICROS) -> bool:
        return await self._run(self._calls.probe(ready_path(model), Deadline(timeout_micros)))

    async def wait_until_ready(
        self, model: str | None = None, *, timeout_micros: int = READY_TIMEOUT_MICROS
    ) -> None:
        await self._run(self._calls.wait_until_ready(model, Deadline(timeout_micros)))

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
        try:
            step = next(call)
            while True:
                try:
                    outcome = await self._perform(step)
                except httpx.RequestError as error:
                    step = call.throw(error)
                else:
                    step = call.send(outcome)
        except StopIteration as finished:
            result: T = finished.value
            return result

    async def _perform(self, step: httpx.Request | float) -> httpx.Response | None:
        if not isinstance(step, httpx.Request):
            await asyncio.sleep(step)
            return None
        is_streamed = step.extensions.get(STREAMED)
        transport = self._stream_transport if is_streamed else self._transport
        try:
            async with asyncio.timeout(step.extensions["timeout"]["read"]):
                response = await transport.handle_async_request(step)
                if not (is_streamed and response.status_code == httpx.codes.OK):
                    await response.aread()
        except TimeoutError:
            raise httpx.ReadTimeout("No reply came in time") from None
        return response


async def _take_turn(turns: asyncio.Semaphore, deadline: Deadline) -> None:
    try:
        async with asyncio.timeout(deadline.remaining_s() if turns.locked() else None):
            await turns.acquire()
    except TimeoutError:
        raise deadline.exceeded() from None
