"""Finding a request's bad row, and pacing a per-row model, on the virtual clock."""

import math

import numpy as np
import pytest

from tests.support.simulation import MS, Simulation, signature
from unbatch.workers.messages import Cause, Failure


def send_rows(simulation, rows, **request):
    """Each row holds its own number."""
    return simulation.send(rows=rows, value=np.arange(rows)[:, np.newaxis], **request)


def failing_if(is_bad, fixed_ms=1, **settings):
    def failure_of(requests):
        rows = [row for request in requests for row in request.inputs["x"][:, 0].tolist()]
        return Failure(Cause.INVALID_ARGUMENT, "Bad.", site="here") if is_bad(rows) else None

    simulation = Simulation(fixed_ms, **settings)
    simulation.failure_of = failure_of
    return simulation


def sizes(simulation):
    return [sum(request.layout.rows for request in requests) for _, requests in simulation.batches]


@pytest.mark.parametrize("rows", [2, 3, 13, 64])
def test_any_bad_row_is_named_for_the_cost_of_one_more_pass(rows):
    for bad in range(rows):
        simulation = failing_if(lambda batch, bad=bad: bad in batch or rows - 1 in batch)
        call = send_rows(simulation, rows)
        simulation.run(1)

        assert str(call.error) == f"Row {bad}: Bad."
        assert sum(sizes(simulation)[1:]) <= rows
        assert len(simulation.batches) - 1 <= math.ceil(math.log2(rows)) + 1


@pytest.mark.parametrize("bad", [70, 192])
def test_a_row_is_counted_from_the_start_of_a_split_request(bad):
    simulation = failing_if(lambda batch: bad in batch)
    call, other = send_rows(simulation, 193), simulation.send()
    simulation.run(1)

    assert (str(call.error), other.outcome) == (f"Row {bad}: Bad.", "ok")


def test_no_row_is_named_if_none_fails_alone():
    simulation = failing_if(lambda batch: 1 in batch and 6 in batch)
    call = send_rows(simulation, 8)
    simulation.run(1)

    assert str(call.error) == "Bad."


@pytest.mark.parametrize(
    ("fixed_ms", "timeout_ms", "settings", "batches"),
    [(1, None, {"isolate_failures": False}, 1), (3000, None, {}, 1), (900, None, {}, 4), (10, 25, {}, 1)],
)
def test_the_search_is_cut_short_by_side_effects_slow_batches_and_deadlines(
    fixed_ms, timeout_ms, settings, batches
):
    simulation = failing_if(lambda batch: 5 in batch, fixed_ms, **settings)
    call = send_rows(simulation, 64, timeout_ms=timeout_ms)
    simulation.run(60)

    assert (str(call.error), len(simulation.batches)) == ("Bad.", batches)


@pytest.mark.parametrize(("row_ms", "usual_rows"), [(20, 1), (0.9, 8), (0.01, 64)])
def test_a_per_row_model_takes_a_few_milliseconds_of_rows_on_every_worker(row_ms, usual_rows):
    simulation = Simulation(0.1, row_ms, model=signature(per_row=True), workers=4)
    call = simulation.send(rows=2000)
    simulation.run(60)

    assert sizes(simulation)[0] == 1
    assert np.median(sizes(simulation)) == usual_rows
    assert call.latency_s < (1.05 * 2000 * row_ms / 4 + 2) * MS + (0.1 * 2000 / usual_rows / 4) * MS


def test_an_async_per_row_model_takes_whole_batches():
    simulation = Simulation(50, model=signature(per_row=True, is_async=True))
    simulation.send(rows=128)
    simulation.run(1)

    assert sizes(simulation) == [64, 64]
