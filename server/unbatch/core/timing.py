"""Timers that are never early, and TensorFlow's rule for when a batch runs. Times are in seconds."""

import asyncio
import math
import time
from collections.abc import Callable

# Event loops round timers to whole milliseconds: asyncio up, and uvloop to the nearest.
_TICK_S = 0.001


def batch_due_at(oldest_arrival: float, is_full: bool, batch_timeout_micros: int) -> float:
    """A batch runs when it is full, or a fixed time after its oldest request arrived."""
    return -math.inf if is_full else oldest_arrival + batch_timeout_micros / 1e6


def clock_of(loop: asyncio.AbstractEventLoop) -> Callable[[], float]:
    """The loop's clock at full resolution. uvloop's own reads the monotonic clock in milliseconds."""
    return loop.time if isinstance(loop, asyncio.BaseEventLoop) else time.monotonic


class Alarm:
    """Calls back once the clock reaches the time last set.

    Setting a later time or clearing touches no timer, so both are cheap enough to do for every batch.
    A precise alarm polls the loop through the last millisecond, which costs processor time.
    """

    def __init__(self, callback: Callable[[], None], *, precise: bool = False) -> None:
        self.due_at = math.inf
        self._callback = callback
        self._precise = precise
        self._loop = asyncio.get_running_loop()
        self._clock = clock_of(self._loop)
        self._timer: asyncio.Handle | None = None
        self._timer_at = math.inf

    def set(self, due_at: float) -> None:
        self.due_at = due_at
        if due_at < self._timer_at:
            self._start_timer()

    def clear(self) -> None:
        self.due_at = math.inf

    def close(self) -> None:
        """Clears the alarm and takes its timer off the loop. It can still be set again."""
        if self._timer:
            self._timer.cancel()
        self._timer = None
        self.due_at = self._timer_at = math.inf

    def _start_timer(self, least_delay_s: float = 0) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_at = self.due_at
        delay_s = self.due_at - self._clock()
        if self._precise:
            delay_s, least_delay_s = delay_s - 1.5 * _TICK_S, 0
        delay_s = max(delay_s, least_delay_s)
        self._timer = (
            self._loop.call_later(delay_s, self._wake) if delay_s > 0 else self._loop.call_soon(self._wake)
        )

    def _wake(self) -> None:
        self._timer, self._timer_at = None, math.inf
        if self._clock() >= self.due_at:
            self.clear()
            self._callback()
        elif self.due_at < math.inf:
            # uvloop would round less than half a tick down to nothing, and spin.
            self._start_timer(least_delay_s=_TICK_S)


class Clock:
    """The running event loop's time and timers. The engine takes one, so that tests can replace it."""

    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self.now = clock_of(loop)
        self.call_soon = loop.call_soon
        self.alarm = Alarm
