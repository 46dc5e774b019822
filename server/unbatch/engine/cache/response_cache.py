"""A response cache: a door around a model's door.

A request whose answer is known gets it at once. One that is the same as a request being computed follows
it, and shares its ending. Any other leads: it goes to the model, under its own id.

Each caller keeps its own deadline, and a computation is withdrawn only when nobody waits for it.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import TypeAlias

import msgspec

from unbatch.batching.unbatch import Answer, select
from unbatch.checking.rows import copy_of
from unbatch.core.futures import DEADLINE_PASSED
from unbatch.core.rendezvous import Rendezvous
from unbatch.core.rows import BatchIndex, gather, index_rows
from unbatch.core.timing import Clock
from unbatch.engine.cache.answers import MAX_CACHED_BYTES, CachedAnswers, Key, OwnAnswer, key_of
from unbatch.engine.door import Door, Sink, Timing
from unbatch.engine.served import ServedModel
from unbatch.engine.stats import Stats
from unbatch.models.request import Request
from unbatch_client.errors import DeadlineExceeded, Unavailable, UnbatchError

log = logging.getLogger("unbatch")

_AT_ONCE = Timing()


class _Caller(msgspec.Struct, eq=False):
    request: Request
    sink: Sink
    key: Key
    deadline: float
    computation: "_Computation | None" = None


class _Computation(msgspec.Struct, eq=False):
    """One request that is in the model, and all who wait for its answer."""

    leader: _Caller
    callers: dict[int, _Caller]  # those still waiting, by id


_Answered: TypeAlias = list[tuple[_Caller, OwnAnswer, Timing]]


class ResponseCache:
    """Answers what it can, and submits the rest to the model, with itself as their Sink."""

    def __init__(self, model: Door, code: Sequence[ServedModel], stats: Stats, clock: Clock) -> None:
        """`code` is the model itself, or a pipeline's steps."""
        self.signature, self.settings, self.count_refusal = (
            model.signature,
            model.settings,
            model.count_refusal,
        )
        self._submit_to_model, self._withdraw_from_model = model.submit_many, model.withdraw
        self._code = code
        self._stats = stats
        self._clock = clock
        self._answers = CachedAnswers(model.settings.cache_bytes, stats)
        self._is_on = True
        self._dependent_count = 0
        # Each caller, until it is told its ending. Telling one may make its sink withdraw another.
        self._open: dict[int, _Caller] = {}
        # An urgent request must not wait behind a less urgent twin, so each priority has its own.
        self._computations: dict[tuple[Key, int], _Computation] = {}
        self._by_leader: dict[int, _Computation] = {}
        self._followers: Rendezvous[_Caller] = Rendezvous(clock, self._on_expired)

    def submit_many(self, requests: Sequence[Request], sink: Sink) -> None:
        self._heed_checks()
        default_micros, callers, passing = self.settings.timeout_micros, [], []
        for request in requests:
            if self._is_on and request.layout.rows and request.layout.nbytes <= MAX_CACHED_BYTES:
                key = key_of(self.signature, request)
                callers.append(_Caller(request, sink, key, request.deadline(default_micros)))
            else:
                passing.append(request)
        self._open |= {caller.request.id: caller for caller in callers}
        if passing:
            self._submit_to_model(passing, sink)
        self._admit(callers)

    def withdraw(self, id: int) -> None:
        caller = self._open.pop(id, None)
        if not caller and id not in self._by_leader:  # it passed the cache by
            self._withdraw_from_model(id)
        elif caller and caller.computation:
            self._stats.hang_ups += caller is not caller.computation.leader  # whom the model counts
            self._leave(caller.computation, id)

    def on_outputs(self, outputs: Answer, index: BatchIndex, timings: Sequence[Timing]) -> None:
        self._heed_checks()
        leaders: _Answered = []
        followers: _Answered = []
        for place, timing in zip(index, timings, strict=True):
            if place[0] not in self._by_leader:
                continue
            computation = self._finish(place[0])
            own = select(self.signature, outputs, [place])[0] if len(index) > 1 else outputs
            answer = OwnAnswer.of(self.signature, own)
            if self._is_on:
                self._answers.put(computation.leader.key, answer)
            for caller in computation.callers.values():
                if caller is computation.leader:
                    leaders.append((caller, answer, timing))
                else:
                    followers.append((caller, answer, self._timing_of(caller, timing)))
        self._count_hits(followers)
        self._answer(leaders + followers)

    def on_error(self, id: int, error: UnbatchError, timing: Timing) -> None:
        if id not in self._by_leader:  # its callers left while the model was refusing others
            return
        computation, patient = self._finish(id), []
        for caller in computation.callers.values():
            if (
                isinstance(error, DeadlineExceeded | Unavailable)
                and caller.deadline > computation.leader.deadline
            ):
                patient.append(caller)
            elif caller is not computation.leader:
                self._fail(caller, error)
            elif self._open.pop(id, None):
                caller.sink.on_error(id, error, timing)
        # The most patient leads, so that this happens only once.
        self._admit(sorted(patient, key=lambda caller: -caller.deadline))

    def clear(self) -> None:
        self._answers.clear()

    def close(self) -> None:
        """Call it once the model has stopped."""
        self._is_on = False
        self._answers.clear()
        self._followers.close()

    def _admit(self, callers: Sequence[_Caller]) -> None:
        hits: _Answered = []
        leaders, followers = [], {}
        for caller in callers:
            request = caller.request
            if request.id not in self._open:
                continue
            if answer := self._answers.get(caller.key):
                hits.append((caller, answer, _AT_ONCE))
                continue
            caller.computation = computation = self._computations.setdefault(
                (caller.key, request.priority), _Computation(caller, {})
            )
            computation.callers[request.id] = caller
            if computation.leader is caller:
                self._by_leader[request.id] = computation
                leaders.append(copy_of(request))  # it may go on after its caller has left
            else:
                followers[request.id] = caller
        if followers:
            self._followers.add(followers)
        if leaders:
            self._stats.cache_misses += len(leaders)
            self._submit_to_model(leaders, self)
        self._count_hits(hits)
        self._answer(hits)

    def _leave(self, computation: _Computation, id: int) -> None:
        computation.callers.pop(id).computation = None
        self._followers.waiters.pop(id, None)
        if not computation.callers:
            self._finish(computation.leader.request.id)
            self._withdraw_from_model(computation.leader.request.id)

    def _finish(self, leader_id: int) -> _Computation:
        computation = self._by_leader.pop(leader_id)
        del self._computations[computation.leader.key, computation.leader.request.priority]
        for id, caller in computation.callers.items():
            caller.computation = None
            self._followers.waiters.pop(id, None)
        return computation

    def _on_expired(self, follower: _Caller) -> None:
        if follower.computation:
            self._leave(follower.computation, follower.request.id)
        self._fail(follower, DeadlineExceeded(DEADLINE_PASSED))

    def _fail(self, follower: _Caller, error: UnbatchError) -> None:
        if self._open.pop(follower.request.id, None):
            self._stats.count_error(error, follower.request.header_id)
            follower.sink.on_error(follower.request.id, error, self._timing_of(follower, _AT_ONCE))

    def _timing_of(self, follower: _Caller, leaders: Timing) -> Timing:
        waited_s = self._clock.now() - follower.request.arrived_at
        compute_s = min(leaders.compute_s, waited_s)
        return Timing(waited_s - compute_s, compute_s, leaders.batch_size)

    def _count_hits(self, hits: _Answered) -> None:
        self._stats.cache_hits += len(hits)
        for arrived_at, together in groupby([caller.request.arrived_at for caller, _, _ in hits]):
            self._stats.count_successes(len(list(together)), self._clock.now() - arrived_at, _AT_ONCE)

    def _answer(self, answered: _Answered) -> None:
        """Hands out answers as batches, because a sink encodes a batch much faster than each answer alone."""
        batches: defaultdict[object, _Answered] = defaultdict(list)
        for each in answered:
            batches[each[0].sink, each[1].kind or each[0]].append(each)
        for alike in batches.values():
            if not (batch := [each for each in alike if self._open.pop(each[0].request.id, None)]):
                continue
            callers, answers, timings = zip(*batch, strict=True)
            outputs = dict(answers[0].outputs)
            for name, spec in self.signature.outputs.items() if len(batch) > 1 else ():
                outputs[name] = gather([answer.outputs[name] for answer in answers], spec.batch_axis)
            requests = [caller.request for caller in callers]
            index = index_rows([each.id for each in requests], [each.layout.rows for each in requests])
            callers[0].sink.on_outputs(outputs, index, timings)

    def _heed_checks(self) -> None:
        """Empties the cache, or turns it off, if a live check has found what those at loading missed."""
        if self._is_on and any(model.is_random for model in self._code):
            log.warning(
                "Model %r has given different answers to one batch. Its cache is off.", self.signature.address
            )
            self._is_on = False
            self.clear()
        if (count := sum(model.status.is_dependent for model in self._code)) > self._dependent_count:
            self._dependent_count = count
            self.clear()  # its answers so far depended on their neighbours
