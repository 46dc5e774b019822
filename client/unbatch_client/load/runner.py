"""One run: apply a load for a while, wait for what is still in flight, and sum up."""

import asyncio
import math
from collections.abc import Callable
from time import perf_counter

from unbatch_client.load.arguments import Options
from unbatch_client.load.limits import busy_s
from unbatch_client.load.patterns import LoopingCallers, OpenArrivals
from unbatch_client.load.recorder import Recorder
from unbatch_client.load.results import Load, Moment, Run
from unbatch_client.load.sender import Sender
from unbatch_client.load.workload import Workload

TICK_S = 0.02
# How long, once the load has ended, a request may still wait for a connection, or after Ctrl-C at all.
GRACE_S = 1.0
SLICES_PER_RUN = 50


class Runner:
    def __init__(
        self,
        load: Load,
        duration_s: float,
        workload: Workload,
        options: Options,
        interrupted: asyncio.Event,
        on_moment: Callable[[Moment], None],
    ) -> None:
        self._load = load
        self._duration_s = duration_s
        self._timeout_s = options.timeout_s
        self._interrupted = interrupted
        self._on_moment = on_moment
        self._slice_s = min(max(duration_s / SLICES_PER_RUN, 0.1), 1)
        self._started_at = 0.0
        self._recorder = Recorder(workload, options.deadline_ms)
        self._sender = Sender(workload, self._recorder, load.concurrency or options.max_connections)
        self._pattern = (
            LoopingCallers(load.concurrency, self._sender)
            if load.concurrency
            else OpenArrivals(load, options.seed, self._sender, self._recorder)
        )

    async def run(self, max_misses: float = math.inf) -> Run:
        """Ends early once more than `max_misses` requests have been late or have failed."""
        try:
            await self._sender.connect_ahead(self._pattern.connections)
            busy_fraction = await self._apply_load(max_misses)
            await self._drain()
        finally:
            self._sender.close()
        return self._recorder.summary(self._load, busy_fraction)

    async def _apply_load(self, max_misses: float) -> float:
        busy_before_s, self._started_at = busy_s(), perf_counter()
        self._pattern.start(self._duration_s)
        try:
            while (left_s := self._duration_s - self._elapsed_s()) > 0:
                await self._tick(min(TICK_S, left_s))
                if self._interrupted.is_set() or self._recorder.misses > max_misses:
                    break
        finally:
            self._pattern.stop()
        elapsed_s = self._elapsed_s()
        self._recorder.close_window(elapsed_s)
        return (busy_s() - busy_before_s) / elapsed_s

    async def _drain(self) -> None:
        grace_ends_at = perf_counter() + GRACE_S
        while self._sender.unfinished:
            await self._tick(TICK_S)
            if perf_counter() > grace_ends_at:
                self._sender.drop_waiting()
                if self._interrupted.is_set():
                    self._sender.give_up(math.inf, "interrupted", "The test was stopped first.")
        timeline = self._recorder.timeline
        if timeline.answers or timeline.errors:
            timeline.close_slice(max(self._elapsed_s(), timeline.slice_start_s + self._slice_s))

    async def _tick(self, pause_s: float) -> None:
        await asyncio.sleep(pause_s)
        self._sender.give_up(
            perf_counter() - self._timeout_s, "timeout", f"No reply in {self._timeout_s:g} s."
        )
        timeline = self._recorder.timeline
        if self._elapsed_s() >= timeline.slice_start_s + self._slice_s:
            timeline.close_slice(self._elapsed_s())
            self._on_moment(timeline.moments[-1])

    def _elapsed_s(self) -> float:
        return perf_counter() - self._started_at
