"""Tells a leak from a model's own randomness.

A random model is independent if a row's answers in a batch are distributed like its answers alone.
A few runs of each serve as references. Then the row runs afresh both ways, and we guess which
answer is which. Without a leak each guess is a coin flip, whatever the noise is like, so a long
run of right guesses proves one.
"""

import asyncio
import random
from collections.abc import Sequence
from itertools import combinations, product
from statistics import fmean
from typing import NamedTuple

import numpy as np

from unbatch.batching.unbatch import Outputs
from unbatch.checking.differences import DifferenceMeter
from unbatch.checking.experiment import Experiment, Placement
from unbatch.checking.rounding import Evidence
from unbatch_client.wire.datatypes import Array

_TIMES_THE_NOISE = 10
_REFERENCE_RUNS = 3
_PLACES_PER_BATCH = 8
_PLACES_PUT_TO_THE_TEST = 2
_LEAST_GAP = 0.03  # a smaller one could be rounding, which is not random
# The odds of a leak are multiplied by one of these after each guess. By chance they average at most
# 1, so they reach the odds to convict less than once in that many tests (Ville's inequality).
_IF_RIGHT, _IF_WRONG, _IF_UNDECIDED = 1.7, 0.3, 0.8
_ODDS_TO_CONVICT, _ODDS_TO_ACQUIT = 1e6, 0.1
_MAX_GUESSES = 80
_TEXT_PREFIX_CHARS = 1000


async def is_repeatable(
    experiment: Experiment, meter: DifferenceMeter, evidence: Evidence, times: int
) -> bool:
    """Whether both batches give the same answers again and again."""
    answers = [placement.answer for placement in evidence]
    meter = meter.scaled_to(answers)  # the answers alone may be all zero
    limit = meter.difference(*answers) / _TIMES_THE_NOISE
    batches = [placement.batch for placement in evidence] * times
    random.Random(0).shuffle(batches)  # or a model that counts its calls could keep step
    for batch in batches:
        (first,) = await experiment.runs(batch, 1)
        if max(map(meter.difference, await experiment.run(batch), first)) > limit:
            return False
    return True


async def changes_beyond_noise(experiment: Experiment, name: str, suspect: Placement) -> bool:
    """Whether the random output `name`, in one of the places tried, can be told from the row's alone."""
    placements = [suspect]
    for batch in experiment.batches:
        own = experiment.placements(batch)
        placements += own[:: -max(len(own) // _PLACES_PER_BATCH, 1)]
    references = [await _gather_references(experiment, name, placement) for placement in placements]
    references.sort(key=lambda each: -each.separation)
    for each in references[:_PLACES_PUT_TO_THE_TEST]:
        if await _can_tell_apart(experiment, name, each):
            return True
    return False


class _References(NamedTuple):
    placement: Placement
    alone: list[Array]
    batched: list[Array]

    @property
    def separation(self) -> float:
        """Near 1 if the two kinds lie far apart for their spread, and near 0 if they mingle."""
        between = _mean_distance(list(product(self.alone, self.batched)))
        within = _mean_distance([*combinations(self.alone, 2), *combinations(self.batched, 2)])
        return (between - within) / (between + _LEAST_GAP)

    def likeness_to_batched(self, values: Array) -> float:
        return (_distance_to_nearest(values, self.alone) - _distance_to_nearest(values, self.batched)) / 2


async def _gather_references(experiment: Experiment, name: str, placement: Placement) -> _References:
    def values(runs: list[list[Outputs]], position: int) -> list[Array]:
        return [answers[position][name] for answers in runs]

    alone = await experiment.runs((placement.row,), _REFERENCE_RUNS)
    batched = await experiment.runs(placement.batch, _REFERENCE_RUNS)
    await asyncio.sleep(0)  # answers may be large, and callers waiting
    return _References(placement, values(alone, 0), values(batched, placement.position))


async def _can_tell_apart(experiment: Experiment, name: str, references: _References) -> bool:
    pair = [references.placement, experiment.alone(references.placement.row)]
    odds, order = 1.0, random.Random(0)
    for _ in range(_MAX_GUESSES):
        likeness = {}
        for placement in order.sample(pair, 2):
            answers = await experiment.run(placement.batch)
            likeness[placement] = references.likeness_to_batched(answers[placement.position][name])
        gap = likeness[pair[0]] - likeness[pair[1]]
        odds *= _IF_RIGHT if gap > _LEAST_GAP else _IF_WRONG if gap < -_LEAST_GAP else _IF_UNDECIDED
        if not _ODDS_TO_ACQUIT < odds < _ODDS_TO_CONVICT:
            break
    return odds >= _ODDS_TO_CONVICT


def _mean_distance(pairs: Sequence[tuple[Array, Array]]) -> float:
    return fmean(_distance(*pair) for pair in pairs)


def _distance_to_nearest(values: Array, references: list[Array]) -> float:
    """Numbers are matched one by one, as dropout spares other ones in each run."""
    if values.dtype.hasobject or any(each.shape != values.shape for each in references):
        return min(_distance(values, each) for each in references)
    stacked = np.array(references, float)
    with np.errstate(all="ignore"):
        nearest = np.abs(stacked - values.astype(float)).argmin(axis=0, keepdims=True)
    return _distance(values, np.take_along_axis(stacked, nearest, axis=0)[0])


def _distance(ours: Array, theirs: Array) -> float:
    """From 0 to 1. It averages over the values, since noise such as dropout moves a few of them far."""
    if ours.dtype.hasobject:
        our_parts, their_parts = _trigrams(ours), _trigrams(theirs)
        return len(our_parts ^ their_parts) / max(len(our_parts | their_parts), 1)
    if ours.shape != theirs.shape:
        return 1
    with np.errstate(all="ignore"):
        ours, theirs = (np.nan_to_num(each.astype(float), posinf=0, neginf=0) for each in (ours, theirs))
        total = np.maximum(np.abs(ours), np.abs(theirs)).sum()
        return min(float(np.abs(ours - theirs).sum() / total), 1) if total else 0


def _trigrams(texts: Array) -> set[str]:
    """Two sampled replies to one prompt are never equal, but they have parts in common."""
    prefixes = [text[:_TEXT_PREFIX_CHARS] for text in texts.flat]
    return {text[at : at + 3] for text in prefixes for at in range(len(text))}
