"""Streaming rows through a model: a bounded window of requests in flight, answered in order.

Whatever goes wrong, with a row, a request or the source itself, is raised only after the rows
before it have been yielded. A caller that counts results therefore knows where to resume.
"""

import asyncio
import contextlib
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

from unbatch_client.errors import UnbatchError
from unbatch_client.metadata import ModelMetadata
from unbatch_client.packing import Pack, Packer, unpack
from unbatch_client.result import Result
from unbatch_client.wire.datatypes import Array

DEFAULT_CONCURRENCY = 8


class RowStream:
    def __init__(self, model: ModelMetadata, rows_per_request: int, concurrency: int, progress: bool) -> None:
        if concurrency < 1:
            raise ValueError(f"concurrency is {concurrency}. Give 1 or more.")
        self._model = model
        self._packer = Packer(model, rows_per_request)
        self._concurrency = concurrency
        self._progress = progress
        self._window: deque[tuple[Pack, Future[Result] | asyncio.Future[Result]]] = deque()
        self._source_error: Exception | None = None

    def through_threads(
        self, rows: Iterable[object], infer: Callable[[dict[str, Array]], Result]
    ) -> Generator[Result, None, None]:
        threads = ThreadPoolExecutor(self._concurrency, "unbatch-map")
        try:
            with self._progress_bar(rows) as advance:
                for pack in self._packs(rows):
                    self._window.append((pack, threads.submit(infer, pack.inputs)))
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
        infer: Callable[[dict[str, Array]], Awaitable[Result]],
    ) -> AsyncGenerator[Result, None]:
        try:
            with self._progress_bar(rows) as advance:
                async for pack in self._async_packs(rows):
                    self._window.append((pack, asyncio.ensure_future(infer(pack.inputs))))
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

    def _packs(self, rows: Iterable[object]) -> Iterator[Pack]:
        try:
            for row in rows:
                yield from self._packer.add(row)
        except Exception as error:
            self._source_error = error
        yield from self._packer.flush()

    async def _async_packs(self, rows: Iterable[object] | AsyncIterable[object]) -> AsyncIterable[Pack]:
        if isinstance(rows, AsyncIterable):
            try:
                async for row in rows:
                    for pack in self._packer.add(row):
                        yield pack
            except Exception as error:
                self._source_error = error
            rows = ()
        for pack in self._packs(rows):
            yield pack

    def _oldest_is_due(self) -> bool:
        return bool(self._window) and (len(self._window) >= self._concurrency or self._window[0][1].done())

    async def _await_oldest(self, advance: Callable[[int], object]) -> list[Result]:
        await asyncio.wait([asyncio.wrap_future(self._window[0][1])])
        return self._take_oldest(advance)

    def _take_oldest(self, advance: Callable[[int], object]) -> list[Result]:
        pack, answer = self._window.popleft()
        try:
            results = unpack(self._model, pack, answer.result())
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
