"""Alike requests of one turn go to a real worker as one, and each still ends as it would have alone."""

import json

import pytest

from tests.support.serving import LONGEST_STALL_S, tensor, until
from tests.support.sockets import Caller
from tests.support.wire import post
from unbatch.api.inference.cohort import CallerCohort


def over_v2(n, rows=1, **fields):
    inputs = [tensor("n", "INT32", [rows, 2], [n, 7] * rows)]
    return post("/v2/models/double/infer", json.dumps({"id": str(n), "inputs": inputs, **fields}).encode())


def over_predict(n, rows=1):
    return post("/v1/models/double:predict", json.dumps({"instances": [[n, 7]] * rows}).encode())


@pytest.fixture
async def model(site, repository, monkeypatch):
    """A model that is free, and counts as quick however busy the machine is. `endings` lists its cohorts'."""
    for module in ("engine.running", "scheduling.scheduler"):
        monkeypatch.setattr(f"unbatch.{module}.QUICK_BATCH_S", 10 * LONGEST_STALL_S)
    monkeypatch.setattr("unbatch.engine.cohorts._LONGEST_TOGETHER_S", 10 * LONGEST_STALL_S)
    model = repository.find("double")
    model._dispatcher._culprits.suspects.watch_until = 0  # an earlier test may have crashed it
    await replies_to(site, [over_v2(0, rows=20)])
    await until(model.cohorts.is_free)

    model.endings = []
    for name in ("on_outputs", "disband"):

        def watched(cohort, *arguments, name=name, method=getattr(CallerCohort, name)):  # noqa: B008
            model.endings.append((name, len(cohort.arrivals)))
            method(cohort, *arguments)

        monkeypatch.setattr(CallerCohort, name, watched)
    yield model
    assert not model._dispatcher.open.jobs
    assert not any(endpoint.calls._calls for endpoint in site.router._endpoints._made.values())


async def replies_to(site, requests):
    callers = [Caller(site).send(request) for request in requests]
    await until(lambda: all(caller.received for caller in callers))
    return [(status, json.loads(body)) for caller in callers for status, _, body in caller.replies]


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("request_of", [over_v2, over_predict])
async def test_each_gets_its_own_rows_and_is_counted(site, model, request_of, rows):
    counted = model.stats.replies_by_status[200]

    replies = await replies_to(site, [request_of(n, rows) for n in range(5)])

    assert model.endings == [("on_outputs", 5)]
    assert model.stats.replies_by_status[200] == counted + 5
    for n, (_, reply) in enumerate(replies):
        if request_of is over_v2:
            assert (reply["id"], reply["outputs"][0]["data"]) == (str(n), [2 * n, 14] * rows)
        else:
            assert reply == {"predictions": [[2 * n, 14]] * rows}


async def test_a_reply_that_cannot_be_encoded_at_once_is_encoded_apart(site, model, monkeypatch):
    monkeypatch.setattr("unbatch.api.inference.large._QUICK_JSON_VALUES", 4)

    replies = await replies_to(site, [over_predict(n) for n in range(5)])

    assert model.endings == [("on_outputs", 5)]
    assert replies == [(200, {"predictions": [[2 * n, 14]]}) for n in range(5)]


@pytest.mark.parametrize("bad", [-1, -2])
async def test_one_that_fails_or_crashes_the_model_harms_no_other(site, model, bad):
    replies = await replies_to(site, [over_predict(n) for n in (1, bad, 3)])

    assert model.endings == [("disband", 3)]
    assert [status for status, _ in replies] == [200, 500, 200]
    assert (replies[0][1], replies[2][1]) == ({"predictions": [[2, 14]]}, {"predictions": [[6, 14]]})


async def test_one_that_leaves_is_withdrawn_and_counted(site, model, monkeypatch):
    def run_and_leave(cohort, door, run=CallerCohort.run):
        assert run(cohort, door)
        callers[1].hang_up()
        return True

    monkeypatch.setattr(CallerCohort, "run", run_and_leave)
    hang_ups, callers = model.stats.hang_ups, [Caller(site).send(over_predict(n)) for n in (1, 2)]
    await until(lambda: callers[0].received)

    assert (model.stats.hang_ups, callers[1].received) == (hang_ups + 1, b"")
