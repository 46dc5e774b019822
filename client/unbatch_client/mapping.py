"""`map`: rows are packed into requests, a few of which are in flight at once, and answered in order.

Whatever goes wrong, with a row, a request or the source itself, is raised only after the rows
before it have been yielded. A caller that counts results therefore knows where to resume.
With `keep_going`, a row's own error is its result instead.

A row that doesn't fit the model is refused only after the metadata has been fetched again, since
the model may have been reloaded with other types.

Rows share a request only while the server says that the model keeps them apart. That can change
either way, so the server is asked several times a second.
"""

import asyncio
import contextlib
import itertools
import math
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

from unbatch_client.calls.model_calls import ModelCalls
from unbatch_client.calls.sending import Call
from unbatch_client.deadline import Deadline
from unbatch_client.errors import InvalidArgument, UnbatchError
from unbatch_client.metadata import ModelMetadata
from unbatch_client.packing import Answers, Pack, unpack
from unbatch_client.result import Result
from unbatch_client.stacking import RowStacker
from unbatch_client.tables import is_in_memory, rows_of

DEFAULT_ROWS_PER_REQUEST = 64
DEFAULT_CONCURRENCY = 8
ASK_AGAIN_AFTER_S = 0.25
_PACK_ADDED = object()


class RowPacker:
    """Reads the source into packs, and asks the server what it needs to know for that."""

    def __init__(
        self,
        calls: ModelCalls,
        name: str,
        model: ModelMetadata,
        rows_per_request: int,
        timeout_micros: int | None,
        keep_going: bool,
    ) -> None:
        if rows_per_request < 1:
            raise ValueError(f"rows_per_request is {rows_per_request}. Give 1 or more.")
        self.model = model
        self.error: Exception | None = None  # what ended the reading early
        self._calls = calls
        self._name = name
        self._rows_per_request = rows_per_request
        self._timeout_micros = timeout_micros
        self._keep_going = keep_going
        self._stacker = RowStacker(model, rows_per_request)
        self._next_question_at = 0.0 if model.is_unbatch and rows_per_request > 1 else math.inf

    def packs(self, rows: Iterable[object], run: Callable[[Call[None]], None]) -> Iterator[Pack]:
        try:
            for row in self._left_to_add(rows):
                if row is not _PACK_ADDED and not self._add_without_asking(row):
                    run(self._ask_and_add(row))
                if self._stacker.finished:
                    yield from self._stacker.take_finished()
        except Exception as error:
            self.error = error
        self._stacker.flush()
        yield from self._stacker.take_finished()

    async def async_packs(
        self, rows: Iterable[object] | AsyncIterable[object], run: Callable[[Call[None]], Awaitable[None]]
    ) -> AsyncIterable[Pack]:
        try:
            async for row in rows if isinstance(rows, AsyncIterable) else _as_async(self._left_to_add(rows)):
                if row is not _PACK_ADDED and not self._add_without_asking(row):
                    await run(self._ask_and_add(row))
                for pack in self._stacker.take_finished():
                    yield pack
        except Exception as error:
            self.error = error
        self._stacker.flush()
        for pack in self._stacker.take_finished():
            yield pack

    def _left_to_add(self, rows: Iterable[object]) -> Iterator[object]:
        """Each row, or _PACK_ADDED in place of many that could be added together."""
        unread, stacker = iter(rows), self._stacker
        while is_in_memory(rows) and (some := list(itertools.islice(unread, stacker.rows_per_pack))):
            is_added = time.monotonic() < self._next_question_at and stacker.add_pack(some)
            yield from [_PACK_ADDED] if is_added else some
        yield from unread

    def _add_without_asking(self, row: object) -> bool:
        if time.monotonic() >= self._next_question_at:
            return False
        try:
            self._stacker.add(row)
        except InvalidArgument:
            return False
        return True

    def _ask_and_add(self, row: object) -> Call[None]:
        if time.monotonic() >= self._next_question_at:
            deadline = Deadline.for_metadata(self._timeout_micros)
            may_share = yield from self._calls.keeps_rows_apart(self._name, deadline)
            self._next_question_at = time.monotonic() + ASK_AGAIN_AFTER_S
            self._stacker.limit_to(self._rows_per_request if may_share else 1)
            with contextlib.suppress(InvalidArgument):
                self._stacker.add(row)
                return
        deadline = Deadline.for_metadata(self._timeout_micros)
        self._stacker.switch_to((yield from self._calls.metadata(self._name, deadline)))
        try:
            self._stacker.add(row)
        except InvalidArgument as refusal:
            if not self._keep_going:
                raise
            self._stacker.add_refused(refusal)


class RequestWindow:
    """Sends the packs, at most `concurrency` at once, and yields their rows' results in order."""

    def __init__(self, packer: RowPacker, concurrency: int, progress: bool) -> None:
        if concurrency < 1:
            raise ValueError(f"concurrency is {concurrency}. Give 1 or more.")
        self._packer = packer
        self._concurrency = concurrency
        self._progress = progress
        self._window: deque[tuple[Pack, Future[Answers] | asyncio.Future[Answers]]] = deque()

    def through_threads(
        self, rows: Iterable[object], infer: Callable[[Pack], Answers], run: Callable[[Call[None]], None]
    ) -> Generator[Result, None, None]:
        rows = rows_of(rows, self._packer.model.inputs)
        threads = ThreadPoolExecutor(self._concurrency, "unbatch-map")
        try:
            with self._progress_bar(rows) as advance:
                for pack in self._packer.packs(rows, run):
                    self._window.append((pack, threads.submit(infer, pack)))
                    while self._oldest_is_due():
                        yield from self._take_oldest(advance)
                while self._window:
                    yield from self._take_oldest(advance)
        finally:
            threads.shutdown(wait=False)
        if self._packer.error:
            raise self._packer.error

    async def through_tasks(
        self,
        rows: Iterable[object] | AsyncIterable[object],
        infer: Callable[[Pack], Awaitable[Answers]],
        run: Callable[[Call[None]], Awaitable[None]],
    ) -> AsyncGenerator[Result, None]:
        if not isinstance(rows, AsyncIterable):
            rows = rows_of(rows, self._packer.model.inputs)
        try:
            with self._progress_bar(rows) as advance:
                async for pack in self._packer.async_packs(rows, run):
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
        if self._packer.error:
            raise self._packer.error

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

        total = len(rows) if isinstance(rows, Sized) else None
        with tqdm(desc=self._packer.model.name, total=total, unit="row") as bar:
            yield bar.update


async def _as_async(rows: Iterable[object]) -> AsyncIterable[object]:
    for row in rows:
        yield row
