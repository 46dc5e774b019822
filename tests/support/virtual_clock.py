"""An event loop whose clock jumps to the next timer, so that tests of waiting take no time."""

import asyncio
import functools
import selectors

# A real loop wakes a little late. Waking exactly on time could, by rounding, be a little early.
_LATENESS_S = 1e-8


class _JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "Every task is waiting, and no timer is left to wake one."
        if timeout > 0:
            self.now += timeout + _LATENESS_S
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """For code that waits only on timers and on other tasks: it hears no thread and no socket."""

    def __init__(self):
        self._jumping_selector = _JumpingSelector()
        super().__init__(self._jumping_selector)

    def time(self):
        return self._jumping_selector.now


def run_virtually(coroutine):
    """Also fails if an error was left for the loop to log."""
    unhandled = []
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.get_loop().set_exception_handler(lambda _, context: unhandled.append(context))
        result = runner.run(coroutine)
    assert not unhandled
    return result


def on_virtual_clock(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        run_virtually(test(*args, **kwargs))

    return run


def now_ms():
    return round(asyncio.get_running_loop().time() * 1000, 3)


async def sleep_until(at_ms):
    await asyncio.sleep((at_ms - now_ms()) / 1000)


def live_timers():
    return [timer for timer in asyncio.get_running_loop()._scheduled if not timer.cancelled()]


async def started(coroutine):
    """A task that has run as far as its first wait."""
    task = asyncio.ensure_future(coroutine)
    await asyncio.sleep(0)
    return task
