"""The runs of one command: a single load, a sweep, or a search."""

import asyncio
import datetime
import gc
import math
import resource
import signal

from unbatch_client.load.arguments import Options
from unbatch_client.load.errors import LoadError
from unbatch_client.load.results import Load, Results, Run
from unbatch_client.load.runner import Runner
from unbatch_client.load.search import RateSearch
from unbatch_client.load.terminal import Terminal
from unbatch_client.load.workload import Workload

SPARE_DESCRIPTORS = 24


class Session:
    def __init__(self, options: Options, workload: Workload, terminal: Terminal) -> None:
        self._options = options
        self._workload = workload
        self._terminal = terminal
        self._interrupted = asyncio.Event()
        self._results = Results(
            label=options.label,
            url=str(workload.endpoint),
            model=options.model,
            started_at=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
            inputs=workload.description,
            encoding=workload.encoding,
            rows_per_request=options.rows,
            deadline_ms=options.deadline_ms,
            verified=options.verify,
            streamed=workload.is_streamed,
            runs=[],
        )

    async def run(self) -> Results:
        """Ctrl-C ends it early, with the results so far."""
        _allow_connections(max(self._options.concurrency or [self._options.max_connections]))
        for stop_signal in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(stop_signal, self._interrupted.set)
        self._terminal.show_heading(self._results)
        # Collecting garbage among the imported modules would pause the generator for many milliseconds.
        gc.freeze()
        try:
            await (self._search() if self._options.find_max_rate else self._sweep())
        finally:
            gc.unfreeze()
        self._results.interrupted = self._interrupted.is_set()
        return self._results

    async def _sweep(self) -> None:
        loads = [Load(concurrency=callers) for callers in self._options.concurrency]
        for load in loads + [self._arrivals_at(rate) for rate in self._options.rate]:
            await self._measure(load)

    async def _search(self) -> None:
        search = RateSearch(self._options.percentile)
        while rate := search.next_rate():
            max_misses = search.allowed_misses(rate * self._options.duration_s)
            run = await self._measure(self._arrivals_at(rate), max_misses)
            if run is None or self._interrupted.is_set():
                break
            search.record(run)
        self._results.max_rate = search.result()

    def _arrivals_at(self, rate: float) -> Load:
        burst_size = self._options.burst_size if self._options.arrivals == "bursts" else None
        return Load(rate=rate, arrivals=self._options.arrivals, burst_size=burst_size)

    async def _measure(self, load: Load, max_misses: float = math.inf) -> Run | None:
        if self._options.warmup_s:
            await self._apply(f"{load}, warming up", load, self._options.warmup_s, math.inf)
        run = await self._apply(str(load), load, self._options.duration_s, max_misses)
        if run:
            self._results.runs.append(run)
            self._terminal.show_run(run)
        return run

    async def _apply(self, title: str, load: Load, duration_s: float, max_misses: float) -> Run | None:
        if self._interrupted.is_set():
            return None
        with self._terminal.progress(title, duration_s) as on_moment:
            runner = Runner(load, duration_s, self._workload, self._options, self._interrupted, on_moment)
            return await runner.run(max_misses)


def _allow_connections(count: int) -> None:
    needed = count + SPARE_DESCRIPTORS
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft_limit == resource.RLIM_INFINITY or soft_limit >= needed:
        return
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard_limit))
    except (ValueError, OSError):
        raise LoadError(
            f"{count:,} connections are more than this process may open. "
            "Raise `ulimit -n`, or lower --concurrency or --max-connections."
        ) from None
