"""Sequences, around the real dispatcher on a virtual clock."""

import random
from collections import defaultdict

import numpy as np
import pytest
from msgspec.structs import replace

import unbatch
from tests.support.simulation import MS, Call, Simulation, values_in
from unbatch.engine.sequences import Sequences
from unbatch.engine.stats import Stats
from unbatch.models.definition import definition_of
from unbatch.models.errors import LoadError
from unbatch.models.sequences import for_callers, take_step
from unbatch.models.validation import make_request
from unbatch.workers.messages import Cause


@unbatch.model(inputs={"x": "int32[1]"}, outputs={"y": "int64"}, state={"total": "int64"})
def running(x, total):
    return {"y": total + x[:, 0], "total": total + x[:, 0]}


SIGNATURE = definition_of(running).signature


class Stateful(Simulation):
    def outputs_of(self, batch):
        rows = [request.arrays(SIGNATURE) for request in batch.requests]
        return running(**{name: np.concatenate([row[name] for row in rows]) for name in rows[0]})

    def __init__(self, **settings):
        super().__init__(10, model=SIGNATURE, **settings)
        self.dispatcher = Sequences(self.dispatcher, SIGNATURE, self.settings, Stats(), self.clock)

    def step(self, sequence, x, starts=False, ends=False, timeout_ms=None, patience_ms=None):
        id, call = next(self._ids), Call("", self.now, rows=1)
        self.calls.append(call)
        self._open[id] = call, 1, None
        request = make_request(for_callers(SIGNATURE), {"x": [[x]]})
        stated = {"timeout_micros": timeout_ms and timeout_ms * 1000, "step": (sequence, starts, ends)}
        self.dispatcher.submit_many([replace(request, id=id, arrived_at=self.now, **stated)], self)
        if patience_ms:
            self.after(patience_ms * MS, lambda: self._hang_up(id))
        return call

    def on_outputs(self, outputs, index, timings):
        assert list(outputs) == ["y"]
        for id, row, _ in index:
            self._open[id][0].total = outputs["y"][row]
            self._end(id, "ok")


def test_a_sequence_runs_in_order_and_shares_its_batches():
    model = Stateful(workers=2, batch_timeout_micros=1000)

    calls = [model.step(id, x * id, starts=x == 1, ends=x == 3) for x in (1, 2, 3) for id in (1, 10)]
    model.run(1)

    assert [call.total for call in calls] == [1, 10, 3, 30, 6, 60]
    assert [values_in(requests) for _, requests in model.batches] == [[1, 10], [2, 20], [3, 30]]
    assert not model.dispatcher.open


@pytest.mark.parametrize("cause", [Cause.RAISED, Cause.CRASHED])
def test_whatever_befalls_them_each_answered_request_is_applied_once_and_no_other(cause):
    model, draw, sent = (
        Stateful(workers=2).fail_on_negative_values(cause),
        random.Random(0),
        defaultdict(list),
    )

    def send():
        id, x = draw.randrange(1, 9), -1 if draw.random() < 0.03 else draw.randrange(1, 10**6)
        timeout_ms, patience_ms = (draw.choice([None, None, None, 5, 15, 30]) for _ in range(2))
        sent[id].append((x, model.step(id, x, timeout_ms=timeout_ms, patience_ms=patience_ms)))

    for id in range(1, 9):
        model.step(id, 0, starts=True)
    for at in range(600):
        model.after(0.1 + at * 4 * MS, send)
    model.run(50)

    assert {"ok", "failed", "expired", "hung up"} <= set(model.outcomes())
    assert not model.ended("waiting")
    for calls in sent.values():
        values, totals = zip(*[(x, call.total) for x, call in calls if call.outcome == "ok"], strict=True)
        assert list(totals) == np.cumsum(values).tolist()


def test_nothing_starts_without_being_asked_to():
    model = Stateful().fail_on_negative_values()
    unknown = model.step(1, 1)
    after_end = [model.step(2, 1, starts=True, ends=True), model.step(2, 1)][-1]
    model.step(3, 5, starts=True), model.step(3, -1, starts=True)
    after_failed_start = [model.step(3, 1) for _ in range(2000)]
    again = [model.step(4, 5, starts=True), model.step(4, 1, starts=True, ends=True)][-1]
    model.run(5)

    assert all("is not open" in str(call.error) for call in (unknown, after_end, *after_failed_start))
    assert again.total == 1
    assert not model.dispatcher.open


@pytest.mark.parametrize("leaves", ["timeout_ms", "patience_ms"])
def test_nothing_goes_on_with_the_old_state_after_a_start_that_never_had_its_turn(leaves):
    model = Stateful()

    model.step(1, 5, starts=True)
    model.step(1, 100, starts=True, **{leaves: 1})
    behind = model.step(1, 1)
    model.run(1)

    assert "is not open" in str(behind.error)
    assert not model.dispatcher.open


def test_a_sequence_expires_only_while_it_is_idle():
    model = Stateful(max_sequence_idle_micros=10**6)
    model.extra_s = lambda requests: 2 if values_in(requests) == [2] else 0
    model.step(1, 2, starts=True)

    in_time = model.run(2.9).step(1, 1)
    too_late = model.run(1.2).step(1, 1)
    model.run(1)

    assert (in_time.total, too_late.outcome) == (3, "invalid")


@pytest.mark.parametrize("limit", [{"max_sequences": 2}, {"max_state_bytes": 23}])
def test_a_limit_refuses_only_new_sequences(limit):
    model = Stateful(**limit)
    *_, refused = [model.step(id, 1, starts=True) for id in (1, 2, 3)]
    last = model.step(1, 1, ends=True)
    later = model.run(1).step(3, 7, starts=True)
    model.run(1)

    assert (refused.outcome, last.total, later.total) == ("refused", 2, 7)
    assert next(iter(limit)) in str(refused.error)


def test_requests_that_wait_their_turn_are_bounded_and_end_with_the_model():
    model = Stateful(max_queued_rows=2)
    calls = [model.step(1, 1, starts=not at) for at in range(4)]
    model.run(MS).dispatcher.close()
    model.run(1)

    assert [call.outcome for call in calls] == ["ok", "refused", "refused", "refused"]
    assert ["queue is full" in str(call.error) for call in calls] == [False, False, False, True]


@pytest.mark.parametrize(
    "parameters",
    [{"sequence_id": id} for id in (-1, 2**64, 1.5, True, [1], "a" * 129)] + [{"sequence_end": "false"}],
)
def test_a_bad_parameter_is_named(parameters):
    with pytest.raises(unbatch.InvalidArgument, match=next(iter(parameters))):
        take_step(parameters)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"total": "str"}, "fixed shape"),
        ({"total": "json"}, "fixed shape"),
        ({"total": "int64[n]"}, "fixed shape"),
        ({"x": "int64"}, "both an input and state"),
        ({"y": "float32"}, "as an output"),
        ({"other": "int64"}, "by name"),
        (["total"], "must be like"),
    ],
)
def test_state_that_cannot_be_kept_is_refused(state, message):
    with pytest.raises(LoadError, match=message):
        unbatch.model(inputs={"x": "int64"}, outputs={"y": "int64"}, state=state)(lambda x, total: x)


def test_a_model_with_state_is_no_step():
    with pytest.raises(LoadError, match="has state"):
        unbatch.pipeline(running, name="whole")


def test_a_caller_who_leaves_on_one_refusal_hears_no_other():
    model = Stateful()
    calls = [model.step(id, 1) for id in (1, 2)]
    model._open[1] = calls[0], 1, lambda: model._hang_up(2)
    model.run(1)

    assert [call.outcome for call in calls] == ["invalid", "hung up"]
