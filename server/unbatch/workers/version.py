"""Makes sure that a replacement worker runs the same model as those before it.

It reads modules and weights from disk again, and they may have changed. Modules, and the files
that it loads, are compared directly. Weights can come from anywhere, so the replacement also runs
batches that an earlier worker recorded. Other answers prove nothing by themselves, though. They
count as a change only if

- repeating the batch shows less noise than that (or the model is random, or has state),
- a worker with the earlier one's index gives them too (or the workers differ on purpose), and
- a second new process agrees with the first (or each process has answers of its own).
"""

import asyncio
from collections import defaultdict
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from unbatch.core.floats import float_difference
from unbatch.workers.files import KnownFiles, used_files
from unbatch.workers.history import History, Recording
from unbatch.workers.messages import Call, Failure
from unbatch.workers.model_worker import ModelWorker
from unbatch.workers.modules import Modules, changed_modules, read_again
from unbatch.workers.recipe import CodeChanged, Launch, ModelChanged, check_loaded

_REPEATS = 3
_TIMES_THE_NOISE = 5
_ROUNDING = 1e-5
_HALF_PRECISION_ROUNDING = 1e-2


class _Doubt(NamedTuple):
    """An answer that differs from the recorded one by more than `tolerance`."""

    answer: Any
    tolerance: float


_Doubts: TypeAlias = dict[tuple[Recording, str], _Doubt]  # by batch and output


class _Witness(NamedTuple):
    """The batches that an earlier worker had recorded, as they stood when the comparison began."""

    worker_index: int
    replays: list[Recording]
    opening: list[Recording]


class Version:
    """What is known of the model that a pool serves."""

    def __init__(self) -> None:
        self._code: Modules = {}
        self._files = KnownFiles()
        self._histories: dict[int, History] = {}  # by worker index
        self._differs_by_index = False
        self._outputs_that_differ_by_process: set[str] = set()

    @property
    def saved_modules(self) -> Modules:
        """The modules whose text was kept, so that a new worker can load them as they were."""
        return {name: file for name, file in self._code.items() if isinstance(file.state, bytes)}

    async def add(self, worker: ModelWorker, code: Modules) -> None:
        """Learns from a worker that has warmed up. Raises ModelChanged if it loaded other files."""
        files = check_loaded(await worker.ask(Call(used_files, ())), "Listing a new worker's files")
        is_replacement = worker.index in self._histories
        if is_replacement and (changed := self._files.changed_in(files)):
            raise ModelChanged(f"File {changed[0]!r} has changed on disk.")
        self._files.add(files)
        self._code = code | self._code
        self._histories[worker.index] = worker.history

    async def load_same(self, launch: Launch, index: int) -> ModelWorker:
        """A new worker with this version. Raises ModelChanged if there is none to be had."""
        self._check_code(await asyncio.to_thread(read_again, self._code) | launch.pinned_modules)
        worker = await launch.load(index)
        self._check_code(await launch.modules())

        witness = self._witness_for(index)
        doubts = await self._doubts(worker, witness)
        if doubts and witness.worker_index != index:
            worker = await launch.load(witness.worker_index)
            doubts = await self._doubts(worker, witness)
            self._differs_by_index = not doubts
        if doubts:
            worker = await launch.load(witness.worker_index)
            self._settle(doubts, await self._doubts(worker, witness))
        if worker.index != index:
            worker = await launch.load(index)
            await _answers(worker, witness.replays)  # so that it has a history of its own
        return worker

    def has_changed_on_disk(self) -> bool:
        """Whether a module or a loaded file has changed. This reads many files, so call it in a thread."""
        return bool(changed_modules(self._code, read_again(self._code))) or self._files.have_changed()

    def longest_history(self) -> History:
        return max(self._histories.values(), key=len)

    def _check_code(self, found: Modules) -> None:
        if changed := changed_modules(self._code, found):
            raise CodeChanged(f"Module {changed[0]!r} has changed on disk.")

    def _witness_for(self, index: int) -> _Witness:
        """The longest history, as a worker that has had no callers shows little."""
        histories = self._histories
        if not (self._differs_by_index and histories[index]):
            index = max([index, *histories], key=lambda each: len(histories[each]))
        return _Witness(index, histories[index].replays, histories[index].opening)

    async def _doubts(self, worker: ModelWorker, witness: _Witness) -> _Doubts:
        answers = await _answers(worker, witness.replays)
        gaps = {
            (recording, name): gap
            for (recording, name), answer in answers.items()
            if name not in self._outputs_that_differ_by_process
            and (gap := difference(answer, recording.outputs[name]))
        }
        noise: defaultdict[str, float] = defaultdict(float)
        for _ in range(_REPEATS if gaps else 0):
            for (recording, name), again in (await _answers(worker, witness.replays)).items():
                first = answers.get((recording, name), again)
                noise[name] = max(noise[name], difference(first, again, ignore_rounding=False))
        return {
            (recording, name): _Doubt(answers[recording, name], tolerance)
            for (recording, name), gap in gaps.items()
            if gap > (tolerance := _TIMES_THE_NOISE * noise[name])
            # Noise may be state, which by the later batches can have moved the answers any distance.
            and (recording in witness.opening or not noise[name])
        }

    def _settle(self, first: _Doubts, second: _Doubts) -> None:
        shared = first.keys() & second.keys()
        self._outputs_that_differ_by_process |= {
            name
            for recording, name in shared
            if difference(first[recording, name].answer, second[recording, name].answer)
            > first[recording, name].tolerance + second[recording, name].tolerance
        }
        if changed := {name for _, name in shared} - self._outputs_that_differ_by_process:
            raise ModelChanged(f"Output {min(changed)!r} has changed for the same inputs.")


async def _answers(worker: ModelWorker, recordings: list[Recording]) -> dict[tuple[Recording, str], Any]:
    """A worker's answers to recorded batches, by batch and output. A batch that now raises has none."""
    answers: dict[tuple[Recording, str], Any] = {}
    for recording in recordings:
        outputs = await worker.replay(recording)
        if not isinstance(outputs, Failure):
            answers |= {(recording, name): answer for name, answer in outputs.items()}
        elif outputs.lost_worker:
            check_loaded(outputs, "Running an earlier batch on a new worker")
    return answers


def difference(one: Any, other: Any, *, ignore_rounding: bool = True) -> float:
    """How far apart two outputs are, from 0 to 1. For floats it is a share of their magnitude."""
    if isinstance(one, list):
        rows = zip(one, other, strict=True)
        return max((difference(*pair, ignore_rounding=ignore_rounding) for pair in rows), default=0)
    if one.shape != other.shape:
        return 1
    if "float" not in one.dtype.name:
        return float(not np.array_equal(one, other))
    rounding = _HALF_PRECISION_ROUNDING if one.dtype.itemsize == 2 else _ROUNDING
    share = float_difference(one, other)
    return 0 if ignore_rounding and share <= rounding else share
