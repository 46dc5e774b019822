"""Streaming rows through a model: a bounded window of requests in flight, answered in order.

Whatever goes wrong, with a row, a request or the source itself, is raised only after the rows
before it have been yielded. A caller that counts results therefore knows where to resume.
With `keep_going`, a row's own error is its result instead.

A row that doesn't fit the model is refused only once the model has been described afresh, since it
may have been reloaded with other types.

Rows share a request only while the server says that the model keeps them apart. That can change
either way, so it is asked again and again.
"""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Sized,
)
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from unbatch_client.errors import InvalidArgument, UnbatchError
from unbatch_client.metadata import ModelMetadata
from unbatch_client.packing import Answers, Pack, RowStacker, unpack
from unbatch_client.result import Result
from unbatch_client.tables import rows_of

DEFAULT_CONCURRENCY = 8
ASK_AGAIN_AFTER_S = 0.25


class RowStream:
    def __init__(
        self, model: ModelMetadata, rows_per_request: int, concurrency: int, progress: bool, keep_going: bool
    ) -> None:
        if concurrency < 1:
            raise ValueError(f"concurrency is {concurrency}. Give 1 or more.")
        self._model = model
        self._stacker = RowStacker(model, rows_per_request)
        self._rows_per_request = rows_per_request
        self._next_question_at = 0.0
        self._has_to_ask = model.is_unbatch and rows_per_request > 1
        self._concurrency = concurrency
        self._progress = progress
        self._keep_going = keep_going
        self._window: deque[tuple[Pack, Future[Answers] | asyncio.Future[Answers]]] = deque()
        self._source_error: Exception | None = None

    def through_threads(
        self,
        rows: Iterable[object],
        infer: Callable[[Pack], Answers],
        describe: Callable[[], ModelMetadata],
        keeps_rows_apart: Callable[[], bool | None],
    ) -> Generator[Result, None, None]:
        rows = rows_of(rows, self._model.inputs)
        threads = ThreadPoolExecutor(self._concurrency, "unbatch-map")
        try:
            with self._progress_bar(rows) as advance:
                for pack in self._packs(rows, describe, keeps_rows_apart):
                    self._window.append((pack, threads.submit(infer, pack)))
                    while self._oldest_is_due():
                        yield from self._take_oldest(advance)
                while self._window:
                    yield from self._take_oldest(advance)
        finally:
            threads.shutdown(wait=False)
        if self._source_error:
            raise self._source_error

    async def through_tasks(
        self,
        rows: Iterable[object] | AsyncIterable[object],
        infer: Callable[[Pack], Awaitable[Answers]],
        describe: Callable[[], Awaitable[ModelMetadata]],
        keeps_rows_apart: Callable[[], Awaitable[bool | None]],
    ) -> AsyncGenerator[Result, None]:
        if not isinstance(rows, AsyncIterable):
            rows = rows_of(rows, self._model.inputs)
        try:
            with self._progress_bar(rows) as advance:
                async for pack in self._async_packs(rows, describe, keeps_rows_apart):
                    self._window.append((pack, asyncio.ensure_future(infer(pack))))
                    while self._oldest_is_due():
                        for result in await self._await_oldest(advance):
                            yield result
                while self._window:
                    for result in await self._await_oldest(advance):
                        yield result
        finally:
            abandoned = [asyncio.wrap_future(answer) for _, answer in self._window]
            for answer in abandoned:
                answer.cancel()
            await asyncio.gather(*abandoned, return_exceptions=True)
        if self._source_error:
            raise self._source_error

    def _packs(
        self,
        rows: Iterable[object],
        describe: Callable[[], ModelMetadata],
        keeps_rows_apart: Callable[[], bool | None],
    ) -> Iterator[Pack]:
        try:
            for row in rows:
                if self._is_time_to_ask():
                    yield from self._heed(keeps_rows_apart())
                try:
                    yield from self._stacker.add(row)
                except InvalidArgument:
                    yield from self._add_under(describe(), row)
        except Exception as error:
            self._source_error = error
        yield from self._stacker.flush()

    async def _async_packs(
        self,
        rows: Iterable[object] | AsyncIterable[object],
        describe: Callable[[], Awaitable[ModelMetadata]],
        keeps_rows_apart: Callable[[], Awaitable[bool | None]],
    ) -> AsyncIterable[Pack]:
        try:
            async for row in rows if isinstance(rows, AsyncIterable) else _as_async(rows):
                if self._is_time_to_ask():
                    for pack in self._heed(await keeps_rows_apart()):
                        yield pack
                packs: Iterable[Pack]
                try:
                    packs = self._stacker.add(row)
                except InvalidArgument:
                    packs = self._add_under(await describe(), row)
                for pack in packs:
                    yield pack
        except Exception as error:
            self._source_error = error
        for pack in self._stacker.flush():
            yield pack

    def _is_time_to_ask(self) -> bool:
        return self._has_to_ask and time.monotonic() >= self._next_question_at

    def _heed(self, keeps_rows_apart: bool | None) -> list[Pack]:
        """With no answer, rows go singly, which is right for any model."""
        self._next_question_at = time.monotonic() + ASK_AGAIN_AFTER_S
        return self._stacker.limit_to(self._rows_per_request if keeps_rows_apart else 1)

    def _add_under(self, model: ModelMetadata, row: object) -> Iterator[Pack]:
        yield from self._stacker.switch_to(model)
        try:
            yield from self._stacker.add(row)
        except InvalidArgument as refusal:
            if not self._keep_going:
                raise
            yield from self._stacker.add_refused(refusal)

    def _oldest_is_due(self) -> bool:
        return bool(self._window) and (len(self._window) >= self._concurrency or self._window[0][1].done())

    async def _await_oldest(self, advance: Callable[[int], object]) -> list[Result]:
        await asyncio.wait([asyncio.wrap_future(self._window[0][1])])
        return self._take_oldest(advance)

    def _take_oldest(self, advance: Callable[[int], object]) -> list[Result]:
        pack, answer = self._window.popleft()
        try:
            results = [row for part, result in answer.result() for row in unpack(part, result)]
        except UnbatchError as error:
            error.add_note(f"The request held {pack}, counting from 0.")
            raise
        advance(pack.row_count)
        return results

    @contextlib.contextmanager
    def _progress_bar(self, rows: object) -> Iterator[Callable[[int], Any]]:
        if not self._progress:
            yield lambda row_count: None
            return
        from tqdm.auto import tqdm

        with tqdm(
            desc=self._model.name, total=len(rows) if isinstance(rows, Sized) else None, unit="row"
        ) as bar:
            yield bar.update


async def _as_async(rows: Iterable[object]) -> AsyncIterable[object]:
    for row in rows:
        yield row
