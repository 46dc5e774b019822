"""Back-pressure, deadlines and endings in a pipeline, on the virtual clock."""

import random

import pytest

from tests.support.virtual_pipeline import VirtualPipeline
from tests.support.virtual_pipeline import VirtualStep as Step
from unbatch.workers.messages import Cause, Failure

# A slow step, its rows per second, and a faster one.
KINDS = {
    "batched": (lambda: Step(40, max_batch_size=8), 200, lambda: Step(10, max_batch_size=8)),
    "per row, among batched": (lambda: Step(0, 10, per_row=True, workers=2), 200, lambda: Step(10)),
    "batched, among per row": (lambda: Step(40, max_batch_size=8), 200, lambda: Step(0, 3, per_row=True)),
    "no gain from batches": (lambda: Step(0, 5), 200, lambda: Step(0, 1, per_row=True)),
}


def three_steps(kind, slow_at):
    slow, per_s, fast = KINDS[kind]
    steps = [slow() if at == slow_at else fast() for at in range(3)]
    return VirtualPipeline(*steps), steps, per_s


def assert_nothing_is_left(pipeline):
    door = pipeline.door
    assert not pipeline.ended("waiting")
    assert (door.status.queued_rows, door.status.queued_bytes, door._flow._calls) == (0, 0, {})
    assert not any(
        step.owed_rows or step.fed_rows or step.model.queued_rows for step in door._pace.by_position
    )


@pytest.mark.parametrize("slow_at", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_the_slowest_step_is_kept_busy(kind, slow_at):
    pipeline, _, per_s = three_steps(kind, slow_at)

    assert pipeline.loop(64).run(1.5).answers_per_s(last_s=1) >= 0.95 * per_s


@pytest.mark.parametrize("slow_at", [0, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_at_ten_times_capacity_the_excess_is_refused_before_any_step_works_on_it(kind, slow_at):
    pipeline, steps, per_s = three_steps(kind, slow_at)
    pipeline.arrive(per_s / 2, 0.5).run(0.5).arrive(10 * per_s, 1, timeout_ms=250).run(1)

    assert pipeline.answers_per_s(last_s=0.6) >= 0.9 * per_s
    pipeline.run(1)
    assert steps[0].rows_run <= 1.03 * len(pipeline.ended("ok"))
    assert len(pipeline.ended("refused")) > 30 * len(pipeline.ended("expired"))
    assert_nothing_is_left(pipeline)


def test_batches_grow_again_when_a_step_turns_out_to_gain_from_them():
    pipeline = VirtualPipeline(Step(1), step := Step(0, 20)).loop(256).run(3)
    step.fixed_ms, step.row_ms = 20, 0

    assert pipeline.run(2).answers_per_s(last_s=0.5) >= 0.9 * 64 / 0.02


def test_callers_who_hang_up_under_overload_leave_the_capacity_to_others():
    pipeline, steps, per_s = three_steps("batched", 2)
    pipeline.arrive(5 * per_s, 2, patience_ms=400).run(2)

    assert pipeline.answers_per_s(last_s=1) >= 0.9 * per_s
    assert pipeline.run(1).door.stats.hang_ups == len(pipeline.ended("hung up"))
    assert steps[0].rows_run <= 1.2 * len(pipeline.ended("ok"))


@pytest.mark.parametrize("requests, rows", [(1000, 1), (1, 1000)])
def test_a_slow_step_holds_back_the_earlier_ones(requests, rows):
    pipeline = VirtualPipeline(fast := Step(1, max_batch_size=8), slow := Step(50, max_batch_size=8))
    for _ in range(requests):
        pipeline.send(rows=rows)

    for _ in range(70):
        pipeline.run(0.1)
        assert fast.rows_run - slow.rows_run <= 3 * 8
    assert len(pipeline.ended("ok")) == requests
    assert all((call.answer == call.x + 2).all() for call in pipeline.calls)


def test_the_steps_overlap_within_one_request_and_share_it_among_their_workers():
    pipeline = VirtualPipeline(Step(0, 20, per_row=True, workers=2), Step(0, 10, per_row=True))
    call = pipeline.send(rows=40)

    assert pipeline.run(1) and call.latency_ms == pytest.approx(420, abs=25)


def test_a_small_request_does_not_wait_for_a_large_one():
    pipeline = VirtualPipeline(Step(1), Step(20, max_batch_size=8))
    pipeline.send(rows=2000)
    small = pipeline.run(0.1).send()

    assert pipeline.run(1) and small.latency_ms < 120


def test_a_stricter_priority_goes_ahead_of_those_who_are_waiting():
    pipeline = VirtualPipeline(Step(1), Step(20, max_batch_size=8)).loop(400).run(0.2)
    urgent = pipeline.send(priority=1)

    assert pipeline.run(0.2) and urgent.latency_ms < 70


def test_an_urgent_flood_leaves_others_a_share():
    pipeline = VirtualPipeline(Step(1), Step(20, max_batch_size=8)).loop(400, priority=1).run(0.2)
    other = pipeline.send()

    assert pipeline.run(1) and other.outcome == "ok"


def test_a_request_of_a_few_rows_does_not_wait_for_one_of_thousands():
    pipeline = VirtualPipeline(Step(0, 20, per_row=True), Step(1))
    pipeline.send(rows=2000, timeout_ms=60_000)
    few = pipeline.run(0.1).send(rows=3, timeout_ms=60_000)

    assert pipeline.run(1) and few.latency_ms < 200


def test_independent_steps_run_at_once():
    pipeline = VirtualPipeline(Step(30), Step(50, takes="x"), Step(10, takes="a b"))
    call = pipeline.send()
    pipeline.run(1)

    assert call.latency_ms == pytest.approx(60)
    assert call.answer == 2 * (call.x + 1) + 1
    assert (call.timing.queue_s, call.timing.compute_s) == pytest.approx((0, 0.06))


def test_a_batch_goes_to_the_next_step_in_one_call():
    pipeline = VirtualPipeline(Step(10), second := Step(10))
    sizes, submit = [], second.submit_many
    second.submit_many = lambda requests, sink: (sizes.append(len(requests)), submit(requests, sink))
    for _ in range(20):
        pipeline.send()

    assert pipeline.run(1) and sizes == [20]


def test_a_step_shares_batches_between_its_two_uses_and_its_own_callers():
    step = Step(10, takes="x", gives="x")
    pipeline = VirtualPipeline(step, step)
    first = pipeline.send()
    second, direct = pipeline.run(0.005).send(), pipeline.send(door=step)
    pipeline.run(1)

    assert [rows for _, rows in step.batches] == [1, 3, 1]
    assert [call.answer - call.x for call in (first, second, direct)] == [2, 2, 1]


def test_one_deadline_covers_all_the_steps_and_the_error_names_the_late_one():
    pipeline = VirtualPipeline(Step(40), Step(40), last := Step(40))
    call = pipeline.send(timeout_ms=60)
    pipeline.run(1)

    assert (call.outcome, call.latency_ms) == ("expired", pytest.approx(60, abs=0.01))
    assert str(call.error).startswith("Step 'b': ") and not last.batches


def test_a_steps_own_default_deadline_does_not_cut_the_pipelines_short():
    pipeline = VirtualPipeline(Step(40, timeout_micros=10_000), Step(40), timeout_micros=100_000)
    call = pipeline.send()

    assert pipeline.run(1) and call.outcome == "ok"


def test_a_hang_up_stops_the_later_steps():
    pipeline = VirtualPipeline(Step(40), last := Step(40))
    pipeline.send(patience_ms=20)

    assert pipeline.run(1) and not last.batches
    assert_nothing_is_left(pipeline)


def test_a_failure_names_its_step_and_calls_off_the_others():
    pipeline = VirtualPipeline(bad := Step(10), Step(30, takes="x"), last := Step(1, takes="a b"))
    bad.failure_of = lambda requests: Failure(Cause.INVALID_ARGUMENT, "No good.")
    call = pipeline.send()
    pipeline.run(1)

    assert (call.outcome, str(call.error)) == ("invalid", "Step 'a': No good.")
    assert call.latency_ms == pytest.approx(10) and not last.batches
    assert_nothing_is_left(pipeline)


@pytest.mark.parametrize("second_takes", ["a", "x"], ids=["after the first", "beside the first"])
def test_a_refusal_is_no_503_once_any_step_has_started(second_takes):
    steps = Step(30), Step(5, takes="x", gives="y"), Step(5, takes="a" if second_takes == "a" else "y")
    pipeline = VirtualPipeline(*steps, Step(1, takes="a y c"))
    call = pipeline.send()
    steps[2]._dispatcher.close()
    pipeline.run(1)

    assert call.outcome == "expired" and "Step 'c'" in str(call.error)
    assert_nothing_is_left(pipeline)


def test_a_refusal_by_the_first_step_is_a_503():
    pipeline = VirtualPipeline(first := Step(5), Step(5))
    first._dispatcher.close()

    assert pipeline.send().outcome == "refused"


def test_no_work_is_done_while_a_later_step_cannot_load():
    pipeline = VirtualPipeline(first := Step(5), last := Step(5))
    last.workers.is_failing_to_load, last.workers.ready = True, []
    call = pipeline.send()

    assert call.outcome == "refused" and "Step 'b'" in str(call.error)
    assert not pipeline.run(1).door.is_ready and not first.batches


def test_those_who_are_waiting_are_refused_when_a_later_step_stops_loading():
    pipeline = VirtualPipeline(first := Step(1, max_batch_size=2), last := Step(20, max_batch_size=2))
    for _ in range(100):
        pipeline.send()
    pipeline.run(0.05)
    last.workers.is_failing_to_load, last.workers.ready = True, []

    assert len(pipeline.run(1).ended("refused")) > 85 and first.rows_run < 15


def test_a_later_steps_small_queue_is_never_overrun():
    pipeline = VirtualPipeline(Step(1), Step(20, max_queued_rows=4))
    for rows in [1] * 30 + [30]:
        pipeline.send(rows=rows)

    assert len(pipeline.run(2).ended("ok")) == 31


def test_no_work_is_done_while_other_callers_fill_a_later_steps_queue():
    pipeline = VirtualPipeline(first := Step(1), last := Step(100, max_queued_rows=4, max_batch_size=1))
    for _ in range(5):
        pipeline.run(0.001).send(door=last)
    call = pipeline.send()

    assert pipeline.run(1) and call.outcome == "refused" and not first.batches


def test_the_pipelines_own_queue_is_limited():
    pipeline = VirtualPipeline(Step(10, max_batch_size=1), max_queued_rows=5)
    for _ in range(20):
        pipeline.send()

    assert pipeline.send(rows=6).outcome == "too large"
    assert (len(pipeline.run(1).ended("ok")), len(pipeline.ended("refused"))) == (7, 13)


def test_a_request_stays_whole_for_a_step_that_mixes_rows():
    pipeline = VirtualPipeline(first := Step(0, 1, per_row=True), last := Step(5, max_batch_size=20))
    last.guard.allows_sharing, last.guard.is_dependent, last.guard.unbatched_reason = False, True, "It mixes."
    fits, too_large = pipeline.send(rows=20), pipeline.send(rows=21)
    pipeline.run(1)

    assert (fits.outcome, too_large.outcome) == ("ok", "too large")
    assert (first.rows_run, [rows for _, rows in last.batches]) == (20, [20])


def test_a_request_in_parts_starts_again_if_a_step_turns_out_to_mix_rows():
    pipeline = VirtualPipeline(Step(0, 10, per_row=True), last := Step(5))
    call = pipeline.send(rows=10)
    pipeline.run(0.05)
    last.guard.allows_sharing, last.guard.is_dependent, last.guard.unbatched_reason = False, True, "It mixes."
    pipeline.run(1)

    assert last.batches[-1][1] == 10 and (call.answer == call.x + 2).all()


def test_a_successor_starts_the_open_requests_again():
    old = VirtualPipeline(Step(10), Step(1000, max_batch_size=1))
    new = VirtualPipeline(*(steps := [Step(10), Step(10)]), clock=old.clock)
    calls = [old.send() for _ in range(5)]
    leaver = old.send(patience_ms=55)
    old.run(0.05).door.hand_over(new.door)
    old.run(2)

    assert [call.answer - call.x for call in calls] == [2] * 5
    assert (leaver.outcome, steps[0].rows_run, steps[1].rows_run) == ("hung up", 6, 5)
    assert_nothing_is_left(old)


@pytest.mark.parametrize("seed", range(8))
def test_every_request_ends_once_with_its_own_answer_and_nothing_stays_behind(seed):
    rng = random.Random(seed)

    def step(**wiring):
        limits = {"max_batch_size": rng.choice([1, 4, 64]), "max_queued_rows": rng.choice([6, 1000])}
        cost = rng.choice([{"fixed_ms": 5}, {"row_ms": 2, "per_row": True}])
        made = Step(**cost, **limits, **wiring, workers=rng.randint(1, 2))
        made.failure_of = lambda requests: Failure(Cause.RAISED, "Oops.") if rng.random() < 0.03 else None
        return made

    twice = step(takes="x", gives="x")
    pipeline = VirtualPipeline(twice, step(), twice, step(takes="b x"))
    for _ in range(150):
        pipeline.run(rng.expovariate(200)).send(
            rows=rng.choice([0, 1, 1, 1, 3, 20]),
            timeout_ms=rng.choice([None, 15, 100]),
            patience_ms=rng.choice([None, None, 20]),
            priority=rng.randint(0, 2),
        )
    pipeline.run(30)

    assert len(pipeline.ended("ok")) > 20
    assert all((call.answer == 2 * (call.x + 2) + 1).all() for call in pipeline.ended("ok"))
    assert all(call.timing.batch_size == call.timing.compute_s == 0 for call in pipeline.ended("refused"))
    assert_nothing_is_left(pipeline)
