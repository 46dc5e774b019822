"""Moves requests from a pipeline's entrance through its steps.

A part of a request goes to a step as soon as the steps that it waits for have answered, in one
call with the other parts that were in their batch.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, cast

from unbatch.batching.batch import Batch
from unbatch.batching.unbatch import Answer
from unbatch.core.futures import DEADLINE_PASSED
from unbatch.core.rows import BatchIndex
from unbatch.core.timing import Clock
from unbatch.engine.door import Timing
from unbatch.engine.open_requests import OpenRequests
from unbatch.engine.pipelines.entrance import Entrance
from unbatch.engine.pipelines.pace import Pace
from unbatch.engine.pipelines.parts import Part, StepRequests, Trip, columns_by_request, outputs_of
from unbatch.engine.stats import Stats
from unbatch.models.request import Request
from unbatch.models.settings import ModelSettings
from unbatch.models.wiring import PipelineSignature
from unbatch.scheduling.job import Job
from unbatch_client.errors import DeadlineExceeded, InvalidArgument, UnbatchError
from unbatch_client.wire.shape_groups import with_request_row


class Flow:
    """Submits each part to its steps, with itself as the Sink, and answers a request when all are done."""

    def __init__(
        self,
        signature: PipelineSignature,
        settings: ModelSettings,
        stats: Stats,
        clock: Clock,
        pace: Pace,
        entrance: Entrance,
    ) -> None:
        self.open = _OpenTrips(signature, stats, clock, self._call_off)
        self._signature = signature
        self._timeout_micros = settings.timeout_micros
        self._stats = stats
        self._clock = clock
        self._pace = pace
        self._entrance = entrance
        self._steps = [step.model for step in pace.by_position]
        self._requests = [StepRequests(signature, at, step.signature) for at, step in enumerate(self._steps)]
        self._waits_for = [step.earlier_steps for step in signature.steps]
        self._calls: dict[int, tuple[Part, int, Request]] = {}  # open in a step, each with its first row
        self._held: list[deque[Part]] = [deque() for _ in self._steps]  # until their step's next ration
        self._will_release = False

    def add(self, trips: list[Trip], now: float) -> None:
        self.open.add(trips)
        if parts := self._entrance.enter_at_once(trips, now):
            self._start(parts)
            return
        for trip in trips:
            self._entrance.add(trip)
        self._release_soon()

    def take_back(self, id: int) -> Trip:
        """Takes an open request out of the steps, to start afresh. It remembers only when it first ran."""
        trip = self.open.jobs.pop(id)
        self.open.forget_progress(trip)
        return Trip(trip.request, id, trip.layout, trip.deadline, trip.sink, started_at=trip.started_at)

    def on_outputs(self, outputs: Answer, index: BatchIndex, timings: Sequence[Timing]) -> None:
        passed: defaultdict[int, list[Part]] = defaultdict(list)  # by position, as a step may be used twice
        columns: list[Any] = []
        for at, ((id, start, end), timing) in enumerate(zip(index, timings, strict=True)):
            if not (call := self._calls.pop(id, None)):
                continue
            part, first_row, request = call
            position, trip = part.calls.pop(id), part.trip
            columns = columns or columns_by_request(self._steps[position].signature, outputs, index)
            trip.started_at = trip.started_at or request.arrived_at + timing.queue_s
            if timing.batch_size > trip.batch_size:
                trip.batch_size = timing.batch_size
            pace = self._pace.by_position[position]
            pace.fed_rows -= end - start
            if end - start == part.rows:
                part.values[position] = columns[at]
            elif not part.add_run(position, first_row, columns[at]):
                continue
            pace.owed_rows -= part.rows
            passed[position].append(part)
        self._go_on(passed)

    def on_error(self, id: int, error: UnbatchError, timing: Timing) -> None:
        if call := self._calls.pop(id, None):
            part, first_row, request = call
            if timing.compute_s or timing.batch_size:
                part.trip.started_at = part.trip.started_at or request.arrived_at + timing.queue_s
                part.trip.batch_size = max(part.trip.batch_size, timing.batch_size)
            position, rows = part.calls.pop(id), request.layout.rows
            self._pace.by_position[position].fed_rows -= rows
            self._fail(part, position, range(first_row, first_row + rows), error)

    def _release_soon(self) -> None:
        if (self._entrance.rows or any(self._held)) and not self._will_release:
            self._will_release = True
            self._clock.call_soon(self._release)

    def _release(self) -> None:
        self._will_release, now = False, self._clock.now()
        self.open.expire_if_due(now)
        self._pace.update(now)
        for position in reversed(range(len(self._held))):  # for a step used twice, the older rows first
            self._feed(position, [])
        self._start(self._entrance.release(now, self.open.fail))

    def _start(self, parts: list[Part]) -> None:
        for position, earlier in enumerate(self._waits_for):
            if not earlier:
                self._feed(position, parts)

    def _go_on(self, passed: Mapping[int, list[Part]]) -> None:
        """Sends parts that have passed a step to the steps that were waiting for it, or to their end."""
        for later, earlier in enumerate(self._waits_for):
            if not earlier.isdisjoint(passed):
                parts = dict.fromkeys([part for at in earlier for part in passed.get(at, ())])
                self._feed(later, [part for part in parts if part.values.keys() >= earlier])
        steps = len(self._steps)
        if finished := [part for parts in passed.values() for part in parts if len(part.values) > steps]:
            self._finish(finished)
        self._release_soon()

    def _feed(self, position: int, parts: list[Part]) -> None:
        held, step = self._held[position], self._pace.by_position[position]
        if held or step.max_fed_rows < math.inf:
            held += parts
            parts, room = [], step.max_fed_rows - step.fed_rows
            while held and room > 0:
                parts.append(part := held.popleft())
                room -= part.rows if part.trip.parts else 0
        if parts:
            self._call(position, parts)

    def _call(self, position: int, parts: Iterable[Part]) -> None:
        step, make, now = self._steps[position], self._requests[position].make, self._clock.now()
        # A deadline that the caller didn't state isn't stated to a step either, unless its own is shorter.
        always_states = step.settings.timeout_micros < self._timeout_micros
        pace, calls, requests = self._pace.by_position[position], self._calls, []
        for part in parts:
            trip = part.trip
            if not trip.parts:  # it has failed meanwhile
                continue
            states = always_states or trip.request.timeout_micros is not None
            try:
                made = make(part, now, max(0, int((trip.deadline - now) * 1e6)) if states else None)
            except InvalidArgument as error:
                self._fail(part, position, range(part.rows), error)
                continue
            for first_row, request in made:
                calls[request.id], part.calls[request.id] = (part, first_row, request), position
                requests.append(request)
                pace.fed_rows += request.layout.rows
        if not requests:
            return
        layout = requests[-1].layout
        pace.row_bytes = layout.nbytes // layout.rows
        step.submit_many(requests, self)
        for request in requests:
            if request.id not in calls:  # it may have been called off before the step had it
                step.withdraw(request.id)

    def _finish(self, parts: Iterable[Part]) -> None:
        alike: defaultdict[Hashable, list[Part]] = defaultdict(list)
        for part in parts:
            trip = part.trip
            if part not in trip.parts:
                continue
            trip.parts.remove(part)
            if part.job is trip:
                alike[tuple(trip.layout.sizes.items())].append(part)
            elif any(step.status.is_dependent for step in self._steps):  # so it must run whole after all
                self.add([self.take_back(trip.id)], self._clock.now())
            else:
                alike[part].append(part)
        for group in alike.values():
            jobs = [part.job for part in group]
            batch = Batch(self._signature, [job.request for job in jobs], ())
            self._stats.batch_rows.observe(batch.rows)
            self.open.answer(jobs, batch, outputs_of(self._signature, group), self._clock.now())

    def _call_off(self, trip: Trip) -> None:
        """Takes whatever is left of a request out of the entrance and the steps."""
        self._entrance.remove(trip)
        parts, trip.parts = trip.parts, []
        for part in parts:
            for id, position in part.calls.items():
                self._pace.by_position[position].fed_rows -= self._calls.pop(id)[2].layout.rows
                trip.started_at = trip.started_at or self._steps[position].started_at(id)
                self._steps[position].withdraw(id)
            for position, step in enumerate(self._pace.by_position):
                step.owed_rows -= 0 if position in part.values else part.rows
        self._release_soon()

    def _fail(self, part: Part, position: int, rows: range, error: UnbatchError) -> None:
        """Fails a part's request. A row that the step's error names is renumbered as the caller knows it."""
        where, text = f"Step {self._steps[position].signature.name!r}", str(error)
        start = part.job.first_row + rows.start
        if part.trip.layout.rows > 1:
            text = with_request_row(error, range(start, start + len(rows)))
        self.open.fail(part.trip.id, type(error)(f"{where}: {text}"))


class _OpenTrips(OpenRequests):
    """A pipeline's open requests. One that expires is told which step it had reached."""

    def __init__(
        self, signature: PipelineSignature, stats: Stats, clock: Clock, call_off: Callable[[Trip], None]
    ) -> None:
        super().__init__(signature, call_off, stats, clock)
        self._step_names = [step.signature.name for step in signature.steps]

    def _on_expired(self, job: Job) -> None:
        positions = [position for part in cast(Trip, job).parts for position in part.calls.values()]
        where = f"Step {self._step_names[min(positions)]!r}: " if positions else ""
        self.refuse(job, DeadlineExceeded(where + DEADLINE_PASSED))
