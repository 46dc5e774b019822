"""One turn of load: callers that each wait for an answer before they call again."""

import asyncio
import itertools
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness.report import Figures
from benchmarks.servers.workloads import WORKLOADS, random_rows

CALLERS = 64

Call = Callable[[Any], Any]  # from the input array to the output array

_LONGEST_CALL_S = 10
_serial_numbers = itertools.count()


class Callers:
    """The clock starts once every caller has had an answer, so that connecting is left out."""

    def __init__(self, workload: str, rows: int, seconds: float) -> None:
        self._example = random_rows(workload, rows)
        self._function = WORKLOADS[workload].build(np)
        self._seconds = seconds
        self._connected = itertools.count(1)
        self._stop_at = time.perf_counter() + _LONGEST_CALL_S  # so that the turn ends even if a caller fails
        self._answered_at: list[float] = []
        self._cpu_s_at_start = 0.0
        self._cpu_s_at_stop: list[float] = []
        self._last_calls: list[tuple[Any, Any]] = []

    @property
    def shape(self) -> list[int]:
        return list(self._example.shape)

    def loop(self, call: Call) -> None:
        """Runs one caller until the turn ends."""
        for x in self._inputs():
            y = call(x)
        self._last_calls.append((x, y))

    def in_threads(self, caller: Callable[[], None]) -> None:
        all_started = threading.Barrier(CALLERS)  # busy threads would slow the start of the others
        with ThreadPoolExecutor(CALLERS, initializer=all_started.wait) as threads:
            for running in [threads.submit(caller) for _ in range(CALLERS)]:
                running.result()

    async def in_tasks(self, call: Callable[[Any], Awaitable[Any]]) -> None:
        async def loop() -> None:
            for x in self._inputs():
                y = await call(x)
            self._last_calls.append((x, y))

        await asyncio.gather(*(loop() for _ in range(CALLERS)))

    def in_callbacks(self, send: Callable[[Any, Callable[[Any], None]], None]) -> None:
        """`send(x, on_answer)` starts a call and returns. Each answer starts its caller's next call."""
        ended = threading.Semaphore(0)

        def call_again(inputs: Iterator[Any], last_x: Any, y: Any) -> None:
            if (x := next(inputs, None)) is not None:
                send(x, partial(call_again, inputs, x))
            else:
                self._last_calls.append((last_x, y))
                ended.release()

        for _ in range(CALLERS):
            call_again(self._inputs(), None, None)
        for _ in range(CALLERS):
            if not ended.acquire(timeout=self._seconds + _LONGEST_CALL_S):
                raise TimeoutError("A call failed, or was never answered.")

    def figures(self) -> Figures:
        """Raises unless the last answer of every caller is right."""
        assert len(self._last_calls) == CALLERS
        for x, y in self._last_calls:
            np.testing.assert_allclose(y, self._function(x), rtol=1e-4)
        calls = sum(self._stop_at - self._seconds <= at < self._stop_at for at in self._answered_at)
        cpu_s = self._cpu_s_at_stop[0] - self._cpu_s_at_start
        return {"per_s": calls / self._seconds, "cpu_micros": cpu_s / max(calls, 1) * 1e6}

    def _inputs(self) -> Iterator[Any]:
        """One caller's inputs. A serial number makes each differ from every other, at next to no cost."""
        x = self._example.copy()
        values = x.reshape(-1)
        values[0] = next(_serial_numbers)
        yield x
        if next(self._connected) == CALLERS:
            self._stop_at, self._cpu_s_at_start = time.perf_counter() + self._seconds, time.process_time()
        while (now := time.perf_counter()) < self._stop_at:
            self._answered_at.append(now)
            values[0] = next(_serial_numbers)
            yield x
        self._cpu_s_at_stop.append(time.process_time())
