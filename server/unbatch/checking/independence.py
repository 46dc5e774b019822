"""Finds out whether a caller's answer depends on the other rows of its batch.

Sample rows run alone, and then together. Most models give the same answers, and that is the end
of it. A difference counts if rounding can't explain it, and the model's own randomness can't either.
"""

import enum
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from unbatch.checking.arrangements import broadcasting_sizes, full_batch, small_batches
from unbatch.checking.constants import Constant
from unbatch.checking.differences import DifferenceMeter, meters_for
from unbatch.checking.experiment import Experiment, FailsOnlyInBatches
from unbatch.checking.noise import changes_beyond_noise, is_repeatable
from unbatch.checking.rounding import RoundingRules
from unbatch.checking.rows import Rows, other_parameter_choices, with_parameters
from unbatch.checking.sampling import Samples
from unbatch.checking.trials import TrialFailed, Trials
from unbatch.models.request import Request

_REPEATS = 5
_REPEATS_IF_RANDOM = 15  # a coin flip would pass five of them once in a thousand checks

Arranged: TypeAlias = list[tuple[str, Rows]]  # batches, each with the name of its arrangement


class Finding(enum.Enum):
    INDEPENDENT = enum.auto()
    DEPENDENT = enum.auto()
    INCONCLUSIVE = enum.auto()  # no leak showed, but these samples could hide one
    UNCHECKED = enum.auto()


@dataclass(frozen=True)
class Verdict:
    finding: Finding
    reason: str
    error: str = ""  # the model's own words. They may quote a caller, so they are not for other callers.

    def __str__(self) -> str:
        return f"{self.reason} The error was {self.error}" if self.error else self.reason


class IndependenceCheck:
    """One check. The worker may not survive it, but nothing that the model does makes it raise."""

    def __init__(self, trials: Trials, *, is_random: bool = False) -> None:
        self.samples = Samples(trials)
        self.is_random = is_random  # one batch has been seen to give different answers
        self.saw_change = False  # if only by rounding
        # The outputs that never varied. There is a sample row for each set of parameter values that passed.
        self.constants: dict[Request, list[Constant]] = {}
        self.trials = trials
        self._signature = trials.signature
        self._arranged: list[tuple[Experiment, Arranged]] = []

    async def on_made_up_rows(self, given: Sequence[Request] = ()) -> Verdict:
        """Starts from the given single rows, or else the example, and makes up more if they are too few."""

        async def check() -> Verdict:
            await (self.samples.add(given) if given else self.samples.add_example())
            if self._signature.per_row:
                if self.samples.refusals and not self.samples.alone:
                    return Verdict(
                        Finding.UNCHECKED, "It fails on the sample rows.", self.samples.refusals[0]
                    )
                return Verdict(Finding.INDEPENDENT, "It takes one row at a time.")
            await self.samples.top_up()
            return await self._check_samples()

        return await _verdict_of(check())

    async def on_real_rows(self, rows: Sequence[Request]) -> Verdict:
        """The rows must differ from each other, as must the samples for the two checks below."""

        async def check() -> Verdict:
            await self.samples.add_distinct(rows)
            return await self._check_samples()

        return await _verdict_of(check())

    async def on_batch(self, batch: Rows, sample_rows: Sequence[Request]) -> Verdict:
        """Looks into one batch, by how the sample rows fare in it."""

        async def check() -> Verdict:
            await self.samples.add_distinct(sample_rows)
            experiment = Experiment(self.trials, self.samples.alone)
            await experiment.try_batch(batch)
            return await self._judge(experiment)

        return await _verdict_of(check())

    async def on_doubtful_batch(self, batch: Rows, sample_rows: Sequence[Request]) -> Verdict:
        """Tries the sample rows in this batch and in the usual ones, with their own parameters only."""

        async def check() -> Verdict:
            await self.samples.add_distinct(sample_rows)
            return await self._try_arrangements(self.samples, [("live", batch)])

        return await _verdict_of(check())

    def largest_changes(self) -> dict[str, dict[str, float]]:
        """How far answers were from those alone, by output and arrangement."""
        changes: dict[str, dict[str, float]] = {}
        for experiment, arranged in self._arranged:
            alone = experiment.answers_alone
            for meter in meters_for(self._signature, alone.values()):
                for arrangement, batch in (each for each in arranged if each[1] in experiment.batches):
                    own = changes.setdefault(meter.name, {})
                    found = (
                        meter.difference(at.answer, alone[at.row]) for at in experiment.placements(batch)
                    )
                    own[arrangement] = max(own.get(arrangement, 0), *found)
        return changes

    async def _check_samples(self) -> Verdict:
        samples = self.samples
        if self.trials.settings.max_rows == 1:
            return Verdict(Finding.INDEPENDENT, "A batch holds only one row.")
        if len(samples.alone) < 2 and samples.refusals:
            return Verdict(Finding.UNCHECKED, "It fails on the sample rows.", samples.refusals[0])
        verdict = await self._try_arrangements(samples)
        if verdict.finding in (Finding.DEPENDENT, Finding.UNCHECKED):
            return verdict
        if dependent := await self._try_other_parameters():
            return dependent
        shortcoming = await samples.find_shortcoming()
        return Verdict(Finding.INCONCLUSIVE, shortcoming) if shortcoming else verdict

    async def _try_other_parameters(self) -> Verdict | None:
        """Only dependence counts here, as a value may need other inputs than the samples."""
        rows = list(self.samples.alone)
        for changes in other_parameter_choices(self._signature, rows[0]):
            samples = Samples(self.trials)
            await samples.add_distinct(with_parameters(self._signature, row, changes) for row in rows)
            verdict = await _verdict_of(self._try_arrangements(samples))
            if verdict.finding is Finding.DEPENDENT:
                values = ", ".join(f"{name}={value!r}" for name, value in changes.items())
                return Verdict(Finding.DEPENDENT, f"{verdict.reason} That is with {values}.", verdict.error)
        return None

    async def _try_arrangements(self, samples: Samples, extra: Sequence[tuple[str, Rows]] = ()) -> Verdict:
        experiment = Experiment(self.trials, samples.alone)
        arranged = [*extra, *small_batches(samples.alone, self.trials.fits)]
        for _, batch in arranged:
            await experiment.try_batch(batch)
        if experiment.batches and samples.alone:
            # Only now is it known how long a larger batch would take.
            full = full_batch(samples.alone, self.trials)
            resized = [("resized", full[:size]) for size in broadcasting_sizes(full, self.trials)]
            for _, batch in (larger := [*resized, ("full", full)]):
                await experiment.try_batch(batch)
            self._arranged.append((experiment, arranged + larger))
        verdict = await self._judge(experiment)
        if verdict.finding in (Finding.INDEPENDENT, Finding.INCONCLUSIVE):
            self.constants[next(iter(samples.alone))] = await samples.find_constants()
        return verdict

    async def _judge(self, experiment: Experiment) -> Verdict:
        if not experiment.placements(*experiment.batches):
            return Verdict(Finding.UNCHECKED, "No two different sample rows fit in one batch.")
        verdict = Verdict(Finding.INDEPENDENT, "Batching changes its answers no more than rounding can.")
        for meter in meters_for(self._signature, experiment.answers_alone.values()):
            own = await self._judge_output(experiment, meter)
            if own and own.finding is Finding.DEPENDENT:
                return own
            if own and verdict.finding is Finding.INDEPENDENT:
                verdict = own
        return verdict

    async def _judge_output(self, experiment: Experiment, meter: DifferenceMeter) -> Verdict | None:
        """None if there is nothing to say of this output."""
        rules, output = RoundingRules(experiment, meter), f"Output {meter.name!r}"
        evidence = await rules.find_evidence()
        self.saw_change |= rules.saw_change
        if not evidence:
            tie = Verdict(Finding.INCONCLUSIVE, f"{output} changes in a few rows, which may be near ties.")
            return tie if rules.saw_tie else None
        if await is_repeatable(
            experiment, meter, evidence, _REPEATS_IF_RANDOM if self.is_random else _REPEATS
        ):
            change = meter.describe(meter.difference(evidence.suspect.answer, evidence.control.answer))
            return Verdict(Finding.DEPENDENT, f"{output} changes by {change} when a row shares its batch.")
        self.is_random = True
        if await changes_beyond_noise(experiment, meter.name, evidence.suspect):
            reason = f"{output} is random, but changes by more than that when a row shares its batch."
            return Verdict(Finding.DEPENDENT, reason)
        return Verdict(Finding.INDEPENDENT, f"{output} is random, and batching adds nothing to that.")


async def _verdict_of(check: Awaitable[Verdict]) -> Verdict:
    try:
        return await check
    except FailsOnlyInBatches as error:
        return Verdict(Finding.DEPENDENT, str(error), str(error.cause))
    except TrialFailed as error:
        what = "ended its worker" if error.failure.lost_worker else "failed"
        return Verdict(Finding.UNCHECKED, f"A trial {what}.", str(error))
