import asyncio
import math
import time

import pytest
import uvloop

from tests.support.virtual_clock import live_timers, now_ms, on_virtual_clock, sleep_until
from unbatch.core.timing import Alarm, batch_due_at


def recording_alarm():
    rang_at_ms = []
    return Alarm(lambda: rang_at_ms.append(now_ms())), rang_at_ms


def test_a_batch_is_due_when_full_or_a_fixed_time_after_its_oldest_request():
    assert batch_due_at(10, is_full=False, batch_timeout_micros=500_000) == 10.5
    assert batch_due_at(10, is_full=True, batch_timeout_micros=500_000) == -math.inf


@on_virtual_clock
async def test_an_alarm_rings_once_at_its_time():
    alarm, rang_at_ms = recording_alarm()
    alarm.set(0.1)

    await sleep_until(99.9)
    assert rang_at_ms == []
    await sleep_until(1000)
    assert rang_at_ms == [100]


@pytest.mark.parametrize("last_ms", [50, 300])
@on_virtual_clock
async def test_the_time_set_last_is_the_one_that_counts(last_ms):
    alarm, rang_at_ms = recording_alarm()
    alarm.set(0.1)
    alarm.set(last_ms / 1000)

    await sleep_until(1000)
    assert rang_at_ms == [last_ms]


@on_virtual_clock
async def test_a_cleared_alarm_is_silent():
    alarm, rang_at_ms = recording_alarm()
    alarm.set(0.1)
    alarm.clear()

    await sleep_until(1000)
    assert rang_at_ms == []


@on_virtual_clock
async def test_a_closed_alarm_leaves_no_timer_and_can_be_set_again():
    alarm, rang_at_ms = recording_alarm()
    alarm.set(0.1)
    alarm.close()
    assert live_timers() == []

    alarm.set(0.2)
    await sleep_until(1000)
    assert rang_at_ms == [200]


@on_virtual_clock
async def test_setting_later_times_makes_no_more_timers():
    alarm, _ = recording_alarm()
    alarm.set(1)
    (timer,) = live_timers()

    for due_at in range(2, 100):
        alarm.set(due_at)

    assert [id(live) for live in live_timers()] == [id(timer)]


@pytest.mark.parametrize("precise", [False, True])
@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_an_alarm_is_never_early_on_a_real_loop(run, precise):
    async def lateness_s(delay_micros):
        rang_at = asyncio.get_running_loop().create_future()
        due_at = time.monotonic() + delay_micros / 1e6
        Alarm(lambda: rang_at.set_result(time.monotonic()), precise=precise).set(due_at)
        return await rang_at - due_at

    async def least_lateness_s():
        # uvloop alone would round several of these down.
        return min([await lateness_s(delay) for delay in (0, 50, 200, 400, 900, 1400, 2400) * 3])

    assert run(least_lateness_s()) >= 0
