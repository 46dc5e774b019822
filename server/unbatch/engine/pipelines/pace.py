"""How many rows a pipeline's steps can take now, and how long those would need.

A row is owed to a step from when it enters the pipeline until it has passed that step. Each step
may be owed just enough to keep it busy: what its workers are running, what they take next, and
what must be on its way meanwhile. So the slowest step holds back the entrance, and requests wait
there, where they are small and can still be refused at no cost.
"""

import math
from collections.abc import Mapping, Sequence

from unbatch.engine.admission import refusal_to_run_whole
from unbatch.engine.served import ServedModel
from unbatch.models.request import Layout
from unbatch.models.validation import layout_of
from unbatch.models.wiring import PipelineSignature, Step
from unbatch.scheduling.cost import CostModel
from unbatch_client.errors import TooLarge, Unavailable, UnbatchError

_LEARN_EVERY_S = 0.002
_LEARN_WHEN_IDLE_S = 0.02  # a lone caller would pay for it, and gain nothing
_MEMORY = 0.8  # of the averages, each time there is something to learn
_LEAST_BATCH_S = 0.01  # beside this, a trip to a worker costs little
_WORK_PER_OVERHEAD = 30
_BATCHES_OF_A_SIZE = 4
_HAND_OVER_S = 0.001  # from one step to the next, when the server is busy


class StepPace:
    """One model's share of the pipeline's work, and what it costs, learned from the model's stats."""

    def __init__(self, model: ServedModel, uses: int, row_bytes: int) -> None:
        self.model = model
        self.uses = uses
        self.owed_rows = 0
        self.row_bytes = row_bytes  # of its latest request
        self.usual_batch_s = 0.0
        self.may_split = True
        self.batch_rows = 0  # what one of its workers should take at once
        self.round_rows = 0  # and all of them
        # A worker takes all that it finds queued, so a step that gains nothing by that is fed in rations.
        self.fed_rows = 0
        self.max_fed_rows = math.inf
        self._workers, self._max_rows = model.settings.workers, model.settings.max_rows
        self._cost = CostModel()
        self._row_s = 0.0
        self._runs_rows_together = True
        self._seen = self._totals()

    @property
    def max_rows_queued(self) -> int:
        settings = self.model.settings
        return min(settings.max_queued_rows, settings.max_queued_bytes // (self.row_bytes or 1))

    def learn(self) -> None:
        signature, earlier, self._seen = self.model.signature, self._seen, self._totals()
        batches, rows, seconds = (now - before for now, before in zip(self._seen, earlier, strict=True))
        if batches:
            self._cost.observe(round(rows / batches), seconds / batches)
            weight = 1 - _MEMORY if self._row_s else 1
            self._row_s += weight * (seconds / rows - self._row_s)
            self.usual_batch_s += weight * (seconds / batches - self.usual_batch_s)
        self.may_split = self.model.status.unbatched_reason is None
        self._runs_rows_together = self.may_split and (signature.is_async or not signature.per_row)
        self.batch_rows = math.ceil(min(self._max_rows, self._useful_batch_rows()))
        self.round_rows = self.batch_rows * self._workers
        self.max_fed_rows = (
            self.round_rows + self.batch_rows if self.batch_rows < self._max_rows else math.inf
        )

    def time_for_s(self, rows: int) -> float:
        """How long its workers need for so many rows."""
        each = -(-rows // self._workers)
        if not self._runs_rows_together:
            return each * self._row_s
        return -(-each // self._max_rows) * self._cost.fixed_s + each * self._cost.per_element_s

    def _useful_batch_rows(self) -> float:
        """The size beyond which a batch gains next to nothing, and only delays its first rows."""
        settings, cost = self.model.settings, self._cost
        if not self._runs_rows_together:
            return _LEAST_BATCH_S / self._row_s if self._row_s else 1
        if not cost.per_element_s or settings.allowed_batch_sizes or settings.batch_timeout_micros:
            return math.inf
        rows = max(_LEAST_BATCH_S, _WORK_PER_OVERHEAD * cost.fixed_s) / cost.per_element_s
        # Batches of one size can't show that a larger one would cost no more, so some are twice as large.
        return math.ceil(rows) * (1 + self._seen[0] // _BATCHES_OF_A_SIZE % 2)

    def _totals(self) -> tuple[float, float, float]:
        stats = self.model.stats
        return sum(stats.batch_rows.counts), stats.batch_rows.total, stats.compute_s.total


class Pace:
    def __init__(self, signature: PipelineSignature, models: Sequence[ServedModel]) -> None:
        """`models` has one for each step."""
        by_model = {
            model: StepPace(model, models.count(model), _least_layout(step, 1, {}).nbytes)
            for model, step in zip(models, signature.steps, strict=True)
        }
        self.by_position = [by_model[model] for model in models]
        self.part_rows = math.inf  # a larger request enters in parts
        self.row_s = 0.0  # of the slowest step, at its full rate
        self._steps = signature.steps
        self._earlier_steps = [list(step.earlier_steps) for step in signature.steps]
        self._windows = dict.fromkeys(by_model.values(), 0.0)  # the rows that each may be owed
        self._has_element_limits = any(model.settings.max_batch_elements for model in models)
        self._learned_at = -math.inf

    @property
    def step_row_s(self) -> list[float]:
        """The time that a row needs of each step at its full rate, by position."""
        return [
            step.uses * step.time_for_s(step.round_rows) / (step.round_rows or 1) for step in self.by_position
        ]

    @property
    def is_idle(self) -> bool:
        return not any(step.owed_rows for step in self._windows)

    @property
    def wanted_rows(self) -> float:
        """How many more rows it takes to keep the slowest step busy."""
        return min([(window - step.owed_rows) / step.uses for step, window in self._windows.items()])

    @property
    def free_rows(self) -> int:
        """How many more rows every step's queue is sure to accept."""
        return min([_free_rows(step) for step in self._windows])

    def update(self, now: float) -> None:
        since_s = now - self._learned_at
        if since_s < _LEARN_EVERY_S or (since_s < _LEARN_WHEN_IDLE_S and self.is_idle):
            return
        self._learned_at = now
        for step in self._windows:
            step.learn()
        passed_after_s: list[float] = []
        self.row_s = max(self.step_row_s)
        for step, earlier in zip(self.by_position, self._earlier_steps, strict=True):
            round_s = step.time_for_s(step.round_rows)
            lead_s = max([passed_after_s[at] for at in earlier], default=0.0)
            lingers_s = (step.model.settings.batch_timeout_micros or 0) / 1e6
            # At worst, a row waits out one round and is in the next.
            passed_after_s.append(lead_s + lingers_s + 2 * round_s + _HAND_OVER_S)
            rounds = 2 * step.uses + (lead_s / round_s if round_s else len(earlier))
            self._windows[step] = rounds * step.round_rows
        sizes = [min(step.batch_rows, step.max_rows_queued // step.uses) or 1 for step in self._windows]
        self.part_rows = min(sizes) if all(step.may_split for step in self._windows) else math.inf

    def on_entry(self, rows: int) -> None:
        for step in self.by_position:
            step.owed_rows += rows

    def expected_s(self, rows: int) -> float:
        """How long so many rows would take, if they entered now."""
        passed_after_s: list[float] = []
        for step, earlier in zip(self.by_position, self._earlier_steps, strict=True):
            # Its other callers take turns with the pipeline, so a long queue of theirs counts as a short one.
            ahead = max(step.owed_rows, min(step.model.queued_rows, step.owed_rows + 2 * step.round_rows))
            own_s = step.time_for_s(min(rows, step.round_rows))
            if ahead:  # they would wait for part of one batch, and share the next
                own_s = max(own_s, step.usual_batch_s) + step.usual_batch_s / 2
            arrives_after_s = max([passed_after_s[at] for at in earlier], default=0.0)
            passed_after_s.append(max(arrives_after_s + own_s, step.time_for_s(ahead + rows * step.uses)))
        return max(passed_after_s)

    def outage(self) -> Unavailable | None:
        for step in self._windows:
            if step.model.workers.is_failing_to_load:
                return Unavailable(
                    f"Step {step.model.signature.name!r}: Its worker died and can't be loaded again. "
                    "The log has the cause."
                )
        return None

    def full_queue(self, rows: int) -> Unavailable | None:
        """The refusal of rows that a step has no room for, because of its other callers."""
        for step in self._windows:
            if step.model.queued_rows and _free_rows(step) < rows:
                return Unavailable(f"Step {step.model.signature.name!r}: The queue is full.")
        return None

    def refusal(self, layout: Layout) -> UnbatchError | None:
        """What a step would be sure to say to a request, however long it waited."""
        rows = layout.rows if self.part_rows == math.inf else 1
        if rows == 1 and not self._has_element_limits:
            return None
        for step, pace in zip(self._steps, self.by_position, strict=True):
            if error := _never_fits(_least_layout(step, rows, layout.sizes), pace):
                return type(error)(f"Step {step.signature.name!r}: {error}")
        return None


def _free_rows(step: StepPace) -> int:
    return (step.max_rows_queued - max(step.owed_rows, step.model.queued_rows)) // step.uses


def _least_layout(step: Step, rows: int, request_sizes: Mapping[str, int]) -> Layout:
    """The smallest layout of a request to the step. Sizes that only earlier steps can tell count as one."""
    sizes = {
        own: dim if isinstance(dim, int) else request_sizes.get(dim, 1) for own, dim in step.dims.items()
    }
    specs = step.signature.inputs.items()
    return layout_of(step.signature, *[(name, spec.shape(rows, sizes)) for name, spec in specs])


def _never_fits(layout: Layout, step: StepPace) -> UnbatchError | None:
    settings = step.model.settings
    for needed, unit, setting in (
        (layout.length, "elements in a row", "max_batch_elements"),
        (layout.rows, "rows at once", "max_queued_rows"),
        (layout.nbytes, "bytes at once", "max_queued_bytes"),
    ):
        if (limit := getattr(settings, setting)) and needed > limit:
            return TooLarge(f"The request needs {needed} {unit}, but {setting} is {limit}. Send less.")
    if not step.may_split and step.model.status.is_dependent:
        return refusal_to_run_whole(layout, settings, is_dependent=True)
    return None
