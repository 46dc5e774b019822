"""A cohort runs as one job only when nobody would wait, and its members end as if they had come apart."""

import itertools

import numpy as np
import pytest
from msgspec.structs import replace

from tests.support.simulation import MS, OUTCOMES, Simulation
from unbatch.models.validation import make_request
from unbatch.workers.messages import Cause, Failure

_ids = itertools.count(10**6)


class Echoing(Simulation):
    """Its model takes 0.1 ms, and gives each row's value back."""

    def __init__(self, fixed_ms=0.1, **settings):
        super().__init__(fixed_ms, **settings)
        for _ in range(10):
            self.send(rows=self.settings.max_rows)
            self.run(0.1)
        self.batches.clear()
        self.stats = self.dispatcher._stats
        self.stats.replies_by_status.clear()

    def outputs_of(self, batch):
        return {"id": np.concatenate([request.inputs["x"][:, 0] for request in batch.requests])}

    def on_outputs(self, outputs, index, timings):
        for id, _, _ in index:
            self._end(id, "ok")


class Members:
    """A Cohort, and the Sink of its requests. `endings` has each one's answer or outcome, and its time."""

    def __init__(self, simulation, values, timeouts_ms=None):
        self._simulation, self.endings, self.was_disbanded = simulation, {}, False
        timeouts = [ms and ms * 1000 for ms in timeouts_ms or [None] * len(values)]
        self._requests = [
            self._request([value], micros) for value, micros in zip(values, timeouts, strict=True)
        ]
        self._began_at = simulation.now
        self.joined = self._request(values, min(filter(None, timeouts), default=None))
        self.arrivals = [simulation.now] * len(values)
        cohorts = simulation.dispatcher.cohorts
        self.was_taken = cohorts.is_free() and cohorts.run(self)

    @property
    def outcomes(self):
        return [self.endings[request.id][0] for request in self._requests]

    @property
    def latencies_ms(self):
        return [(self.endings[request.id][1] - self._began_at) / MS for request in self._requests]

    def on_outputs(self, outputs, *rest):
        ids = [id for id, _, _ in rest[0]] if self.was_disbanded else [each.id for each in self._requests]
        for id, value, _ in zip(ids, outputs["id"].tolist(), rest[-1], strict=True):
            self._end(id, value)

    def on_error(self, id, error, timing):
        self._end(id, OUTCOMES[error.status])

    def disband(self, adopt):
        self.was_disbanded = True
        adopt(self._requests, self)

    def _end(self, id, outcome):
        assert id not in self.endings
        self.endings[id] = outcome, self._simulation.now

    def _request(self, values, timeout_micros):
        request = make_request(self._simulation.signature, {"x": np.int32(values)[:, None]})
        return replace(request, id=next(_ids), arrived_at=self._simulation.now, timeout_micros=timeout_micros)


@pytest.mark.parametrize("count", [1, 5, 64, 150])
def test_it_runs_at_once_as_one_request_and_each_member_is_counted(count):
    simulation = Echoing()
    members = Members(simulation, range(count))
    simulation.run(1)

    assert (members.outcomes, members.was_disbanded) == (list(range(count)), False)
    assert [len(requests) for _, requests in simulation.batches] == [1]
    assert simulation.stats.replies_by_status == {200: count}


@pytest.mark.parametrize(
    ("settings", "before", "timeouts_ms"),
    [
        ({"fixed_ms": 5}, None, None),
        ({"workers": 2}, None, None),
        ({"max_queued_rows": 64, "max_batch_size": 2, "max_batch_elements": 2}, None, None),
        ({}, None, [1000, 1, None]),
        ({}, lambda simulation: simulation.send(), None),
        ({}, lambda simulation: Members(simulation, [1]), None),
        ({}, lambda simulation: simulation.dispatcher.stop_admitting(), None),
        ({}, lambda simulation: setattr(simulation.guard, "allows_sharing", False), None),
    ],
    ids=["slow", "two workers", "over budget", "hurried", "queue", "busy", "draining", "unproven"],
)
def test_it_is_not_taken_when_there_is_something_to_decide(settings, before, timeouts_ms):
    simulation = Echoing(**settings)
    if before:
        before(simulation)

    members = Members(simulation, [1, 2, 3], timeouts_ms)
    simulation.run(1)

    assert (members.was_taken, members.endings) == (False, {})


@pytest.mark.parametrize("cause", [Cause.RAISED, Cause.CRASHED, Cause.OUT_OF_MEMORY])
@pytest.mark.parametrize("count", [4, 100])
def test_only_the_guilty_member_fails(cause, count):
    simulation = Echoing()
    simulation.failure_of = lambda requests: (
        min(request.inputs["x"].min() for request in requests) < 0 and Failure(cause, "Bad.")
    )
    members = Members(simulation, [*range(count), -1, 7])
    simulation.run(20)

    assert members.was_taken
    assert members.outcomes == [*range(count), "failed", 7]


def test_each_keeps_its_own_deadline_when_the_batch_drags_on():
    simulation = Echoing()
    simulation.extra_s = lambda requests: 50 * MS
    members = Members(simulation, [1, 2, 3, 4], [5, 30, 200, None])
    simulation.run(1)

    assert members.outcomes == ["expired", "expired", 3, 4]
    assert members.latencies_ms == pytest.approx([5, 30, 50, 50], abs=0.2)


def test_a_worker_that_hangs_on_it_is_replaced():
    simulation = Echoing()
    simulation.extra_s = lambda requests: 1e9
    members = Members(simulation, [1, 2])
    simulation.run(1000)

    assert members.outcomes == ["expired", "expired"]
    assert simulation.workers.restarts == 1


def test_a_bundle_that_is_cut_short_goes_on_with_the_rest():
    simulation = Echoing()
    simulation.extra_s = lambda requests: 40 * MS * (len(simulation.batches) == 1)
    members = Members(simulation, range(150))
    simulation.run(1)

    assert members.outcomes == list(range(150))
    assert len(simulation.batches) > 1


@pytest.mark.parametrize("count", [3, 150])
def test_if_sharing_is_forbidden_meanwhile_each_runs_again_alone(count):
    simulation = Echoing()
    members = Members(simulation, range(count))
    simulation.guard.allows_sharing = False
    simulation.run(1)

    assert members.outcomes == list(range(count))
    assert [requests[0].layout.rows for _, requests in simulation.batches] == [count] + [1] * count


def test_a_batch_in_doubt_is_held_back(monkeypatch):
    simulation, held = Echoing(), []
    simulation.guard.has_doubts = True
    monkeypatch.setattr(simulation.guard, "doubts", lambda batch, outputs: True)
    monkeypatch.setattr(simulation.guard, "hold_back", lambda batch, outputs, then: held.append(then))
    members = Members(simulation, [1, 2])
    simulation.run(1)

    assert (members.was_taken, members.endings) == (True, {})
    held[0]()
    assert members.outcomes == [1, 2]


def test_draining_waits_for_its_members_and_closing_fails_them():
    simulation = Echoing()
    members = Members(simulation, [1, 2])

    simulation.dispatcher.stop_admitting()
    assert len(simulation.dispatcher.open.jobs) == 2
    simulation.dispatcher.close()
    simulation.run(1)
    assert members.outcomes == ["failed", "failed"]
