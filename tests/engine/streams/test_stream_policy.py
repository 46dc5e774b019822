"""The stream loop on a virtual clock. Every step takes 10 ms."""

import itertools
import random

import numpy as np
import pytest

from tests.support.virtual_streams import STEP_S, World


def countdown(n):
    return list(range(n, 0, -1))


def test_streams_join_and_leave_between_steps_whatever_their_parameters():
    world = World()
    long = world.call(5)
    world.run(1.5 * STEP_S)
    short = world.call(2, at=99)
    world.run(1)

    assert world.steps == [[5], [4], [3, 2], [2, 1], [1]]
    assert (long.ticks, short.ticks) == (countdown(5), countdown(2))
    assert short.first_chunk_s == pytest.approx(1.5 * STEP_S)
    assert world.stats.replies_by_status == {200: 2}


def test_steps_stay_full_with_mixed_lengths():
    world, lengths = World(max_batch_size=32), itertools.cycle([5] * 7 + [100])

    def again():
        world.call(next(lengths), then=again)

    for _ in range(32):
        again()
    world.run(4)

    assert max(map(len, world.steps)) == 32
    assert np.mean([len(step) for step in world.steps[100:]]) > 0.9 * 32


def test_workers_share_a_burst():
    world = World(workers=2)
    calls = [world.call(2) for _ in range(6)]
    world.run(1)

    assert list(map(len, world.steps)) == [3] * 4
    assert all(call.ticks == [2, 1] for call in calls)


def test_a_whole_reply_has_a_stream_for_each_row_and_lets_others_by():
    world = World(max_batch_size=4)
    large = world.call([3, 1, 2] * 20, whole=True)
    world.run(STEP_S / 2)
    small, empty = world.call(1), world.call(np.zeros(0, int), whole=True)
    world.run(1)

    assert large.ticks == [[3, 2, 1], [1], [2, 1]] * 20
    assert small.first_chunk_s < 4 * STEP_S
    assert (empty.status, world.call([1, 2]).status) == (200, 400)


def test_the_more_urgent_get_the_next_seat():
    world = World(max_batch_size=1)
    calls = [world.call(2, priority=priority) for priority in (3, 3, 1)]
    world.run(1)

    assert [round(call.ended_s / STEP_S) for call in calls] == [4, 6, 2]


def test_a_caller_who_leaves_is_dropped_by_the_next_step_and_freed():
    world = World(max_batch_size=1)
    leaving, queued = world.call(1000), world.call(500)
    world.run(2.5 * STEP_S)
    world.loop.withdraw(leaving.id)
    world.loop.withdraw(queued.id)
    world.run(1)

    assert world.steps == [[1000], [999], [998]]
    assert (leaving.ticks, leaving.outcome, queued.outcome) == ([1000, 999], None, None)
    assert (world.held_states, world.stats.hang_ups) == (0, 2)


def test_a_paused_stream_gives_up_its_seat_and_goes_on_where_it_was():
    world = World(max_batch_size=1)
    slow = world.call(6)
    world.run(1.5 * STEP_S)
    world.loop.set_paused(slow.id, True)
    other, waiting = world.call(20), world.call(1)
    world.run(10 * STEP_S)
    assert slow.ticks == [6, 5]

    world.loop.set_paused(slow.id, False)
    world.run(1)

    assert world.steps == [[tick] for tick in [6, 5, *countdown(20), *countdown(4), 1]]
    assert (slow.ticks, other.status, waiting.status) == (countdown(6), 200, 200)


def test_paused_streams_are_bounded_and_the_longest_paused_makes_way():
    world, calls = World(max_batch_size=2), []
    for _ in range(20):
        calls.append(world.call(1000))
        world.run(1.5 * STEP_S)
        world.loop.set_paused(calls[-1].id, True)
        world.run(STEP_S)

    assert [call.status for call in calls] == [504] * 3 + [None] * 17
    assert world.held_states == 17


def test_the_deadline_covers_the_first_chunk_or_else_the_whole_reply():
    world = World(max_batch_size=2)
    streamed, whole = world.call(50, timeout_s=0.1), world.call(50, timeout_s=0.1, whole=True)
    world.run(STEP_S / 2)
    unseated = world.call(7, timeout_s=0.05)
    world.run(1)

    assert (streamed.ticks, whole.status, unseated.status) == (countdown(50), 504, 504)
    assert (whole.ended_s, unseated.ended_s) == pytest.approx((0.1, 0.05))
    assert sum(map(len, world.steps)) <= 50 + 11


@pytest.mark.parametrize("whole", [False, True])
def test_a_limit_bounds_a_streams_length(whole):
    world = World(max_stream_chunks=4)
    fitting, endless = world.call(4, whole=whole), world.call(-1, whole=whole, at=1)
    world.run(1)

    assert (fitting.status, endless.status, len(endless.ticks)) == (200, 413, 0 if whole else 4)
    assert "max_stream_chunks (4)" in str(endless.outcome)
    assert world.held_states == 0


def test_whole_replies_are_gathered_in_bounded_memory():
    world = World(max_queued_bytes=10_000)
    large = world.call(1000, whole=True)
    world.run(30 * STEP_S)
    small = world.call(10, whole=True)
    world.run(1)

    assert (large.status, small.status) == (413, 200)


def test_overload_refuses_newcomers_at_once_and_never_slows_those_running():
    world, calls = World(max_batch_size=4), []
    for _ in range(600):  # five times its capacity
        calls.append(world.call(10, timeout_s=0.5))
        world.run(STEP_S / 2)
    world.run(1)

    late = calls[200:]
    served = [call for call in late if call.status == 200]
    assert len(served) > 75
    assert [call.ended_s - call.first_chunk_s for call in served] == pytest.approx([9 * STEP_S] * len(served))
    assert sum(call.status == 503 and call.ended_s == 0 for call in late) > 0.75 * (len(late) - len(served))


def test_a_failure_in_start_is_that_requests_alone():
    world = World()
    running = world.call(5)
    world.run(1.5 * STEP_S)
    bad, good = world.call(9, fault="start"), world.call(1)
    world.run(1)

    assert (bad.status, str(bad.outcome)) == (400, "No such start.")
    assert (running.ticks, good.ticks) == (countdown(5), [1])


@pytest.mark.parametrize("fault", ["raise", "crash", "hang"])
def test_after_a_failed_step_only_those_who_have_heard_nothing_start_again(fault):
    world = World(max_compute_micros=100_000)
    begun, whole = world.call(50), world.call(8, whole=True)
    world.run(2.5 * STEP_S)
    bad, newcomer = world.call(20, fault=fault, at=20), world.call(30)
    world.run(5)

    assert (begun.ticks, begun.status) == ([50, 49, 48], 500)
    assert "secret" not in str(begun.outcome)
    assert (bad.ticks, bad.status) == ([], 500)
    assert ("secret" in str(bad.outcome)) == (fault == "raise")
    assert (whole.ticks, newcomer.ticks) == ([countdown(8)], countdown(30))
    assert sum(20 in step and len(step) > 2 for step in world.steps) == 1
    assert world.held_states == 0


def test_a_second_bad_request_cannot_end_running_streams():
    world = World()
    world.call(9, fault="raise", at=9)
    world.run(1)
    running = world.call(50)
    world.run(5 * STEP_S)
    bad = world.call(99, fault="raise", at=99)
    world.run(1)

    assert (bad.status, running.ticks) == (500, countdown(50))


def test_nothing_runs_twice_without_isolate_failures():
    world = World(isolate_failures=False)
    calls = world.call(5), world.call(9, fault="raise", at=9)
    world.run(1)

    assert ([call.status for call in calls], world.steps) == ([500, 500], [[5, 9]])


def test_running_out_of_memory_halves_the_seats_for_a_time():
    world = World(max_batch_size=4)
    calls = [world.call(3, fault="memory", at=2, whole=True) for _ in range(8)]
    world.run(1)
    assert [call.status for call in calls] == [200] * 8
    assert sum(len(step) > 2 for step in world.steps) == 2

    world.run(60)
    calls = [world.call(1) for _ in range(4)]
    world.run(1)
    assert world.steps[-1] == [1] * 4


def test_a_worker_that_dies_idle_ends_its_paused_streams():
    world = World()
    paused = world.call(9)
    world.run(1.5 * STEP_S)
    world.loop.set_paused(paused.id, True)
    world.run(1)
    world.workers.ready[0].kill("It was killed.")
    world.run(1)

    assert (paused.ticks, paused.status) == ([9, 8], 500)


def test_a_step_that_hangs_is_ended_without_a_stated_limit():
    world = World()
    hanging = world.call(9, fault="hang", at=5)
    world.run(15)
    assert not world.loop.is_ready

    world.run(10)
    assert (hanging.ticks, hanging.status, world.loop.is_ready) == ([9, 8, 7, 6], 500, True)


def test_a_model_that_may_mix_its_streams_runs_one_at_a_time():
    world = World()
    world.guard.allows_sharing = False
    first, _ = world.call(3), world.call(2)
    world.run(STEP_S / 2)
    world.loop.set_paused(first.id, True)
    world.run(1)
    assert world.workers.idle_count == 0  # or the check could run rows in the middle of it

    world.loop.set_paused(first.id, False)
    world.run(1)
    assert (world.steps, world.workers.idle_count) == ([[3], [2], [1], [2], [1]], 1)


@pytest.mark.parametrize("seed", range(20))
def test_whatever_happens_each_caller_gets_its_own_chunks_in_order_and_one_ending(seed):
    draw, calls, gone = random.Random(seed), [], set()
    world = World(
        max_batch_size=draw.choice([1, 3, 8]), workers=draw.choice([1, 2]), max_compute_micros=50_000
    )
    for _ in range(60):
        n, fault = (
            draw.randint(1, 12),
            draw.choice([""] * 30 + ["start", *["raise", "crash", "hang", "memory"]]),
        )
        whole, at = draw.random() < 0.3, draw.randint(1, n) if fault else 0
        calls.append((world.call(n, whole=whole, fault=fault, at=at), n, whole, fault))
        other = draw.choice(calls[-5:])[0]
        if draw.random() < 0.1 and not other.outcome:
            gone.add(other.id)
            world.loop.withdraw(other.id)
        world.loop.set_paused(draw.choice(calls[-5:])[0].id, draw.random() < 0.5)
        world.run(draw.random() * 2 * STEP_S)
    for call, *_ in calls:
        world.loop.set_paused(call.id, False)
    world.run(30)

    for call, n, whole, fault in calls:
        assert (call.outcome is None) == (call.id in gone)
        if call.status == 200:
            assert call.ticks == ([countdown(n)] if whole else countdown(n))
        else:
            assert call.ticks == countdown(n)[: len(call.ticks)]
            assert fault or call.ticks or call.id in gone
    assert (world.held_states, len(world.loop.queue), world.loop.open.jobs) == (0, 0, {})
