import asyncio

import pytest

from tests.support.virtual_clock import live_timers, now_ms, on_virtual_clock, sleep_until, started
from unbatch import DeadlineExceeded, ModelError
from unbatch.core.futures import Futures


def recording_rendezvous():
    abandoned = []
    return Futures(lambda id, cancelled: abandoned.append((id, cancelled, now_ms()))), abandoned


@on_virtual_clock
async def test_a_delivery_just_before_the_deadline_arrives():
    rendezvous, abandoned = recording_rendezvous()
    reply = rendezvous.wait(1, deadline=0.1)

    await sleep_until(99.9)
    assert rendezvous.deliver(1, "rows")

    await sleep_until(200)
    assert (reply.result(), abandoned) == ("rows", [])


@on_virtual_clock
async def test_a_delivery_just_after_the_deadline_finds_nobody():
    rendezvous, abandoned = recording_rendezvous()
    reply = rendezvous.wait(1, deadline=0.1)

    await sleep_until(100.1)

    assert not rendezvous.deliver(1, "rows")
    assert isinstance(reply.exception(), DeadlineExceeded)
    assert abandoned == [(1, False, 100)]


@on_virtual_clock
async def test_a_waiter_ends_only_once():
    rendezvous = Futures()
    reply = rendezvous.wait(1, deadline=1)

    assert rendezvous.fail(1, ModelError("first"))
    assert not rendezvous.fail(1, ModelError("second"))
    assert not rendezvous.deliver(1, "rows")
    assert not reply.cancel()
    with pytest.raises(ModelError, match="first"):
        await reply


@on_virtual_clock
async def test_a_cancelled_task_leaves_before_the_loop_turns():
    rendezvous, abandoned = recording_rendezvous()

    async def wait():
        await rendezvous.wait(1, deadline=1)

    task = await started(wait())
    assert 1 in rendezvous
    task.cancel()

    assert 1 not in rendezvous
    assert abandoned == [(1, True, 0)]


@on_virtual_clock
async def test_waiters_share_one_timer_and_each_expires_at_its_own_deadline():
    rendezvous, abandoned = recording_rendezvous()
    replies = [rendezvous.wait(id, deadline=id / 10) for id in (3, 1, 2)]
    assert len(live_timers()) == 1

    await asyncio.gather(*replies, return_exceptions=True)

    assert abandoned == [(1, False, 100), (2, False, 200), (3, False, 300)]


@on_virtual_clock
async def test_an_id_used_again_does_not_inherit_the_old_deadline():
    rendezvous = Futures()
    rendezvous.wait(1, deadline=0.1)
    rendezvous.deliver(1, "rows")

    with pytest.raises(DeadlineExceeded):
        await rendezvous.wait(1, deadline=0.5)
    assert now_ms() == 500


@on_virtual_clock
async def test_ended_waiters_do_not_accumulate_behind_one_that_waits():
    rendezvous = Futures()
    patient = rendezvous.wait(0, deadline=1)

    for id in range(1, 5000):
        rendezvous.wait(id, deadline=60)
        rendezvous.deliver(id, "rows")

    assert len(rendezvous) == 1
    assert len(rendezvous._rendezvous._deadlines) + len(rendezvous._rendezvous._unsorted) < 300
    with pytest.raises(DeadlineExceeded):
        await patient
    assert now_ms() == 1000


@on_virtual_clock
async def test_closing_leaves_no_timer():
    rendezvous = Futures()
    rendezvous.wait(1, deadline=60).cancel()

    rendezvous.close()

    assert live_timers() == []
