"""Calls a user's code inside a worker, whether it is plain or async."""

import os
import traceback
from collections.abc import Callable, Coroutine
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio


class UserCode:
    def __init__(self) -> None:
        self._pid = os.getpid()

    def call(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        """Only the worker comes back from this. A child that the code forked ends here, or it would reply."""
        try:
            result = function(*arguments, **keywords)
        except Exception:
            if os.getpid() == self._pid:
                raise
            try:
                traceback.print_exc()
            finally:
                os._exit(1)
        if os.getpid() != self._pid:
            os._exit(0)
        return result

    def call_in_loop(self, function: Callable[..., Any], /, *arguments: Any) -> Any:
        """For an async model's __init__: some clients can be made only while a loop is running."""

        async def call() -> Any:
            return self.call(function, *arguments)

        return self.wait_for(call())

    def wait_for(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        (task,) = self.finish_all([coroutine])
        return result_of(task)

    def finish_all(self, coroutines: list[Coroutine[Any, Any, Any]]) -> "list[asyncio.Task[Any]]":
        """Runs them concurrently until each has returned or raised."""
        import asyncio

        tasks = [self._loop.create_task(coroutine) for coroutine in coroutines]
        self.call(self._loop.run_until_complete, asyncio.wait(tasks))
        return tasks

    @cached_property
    def _loop(self) -> "asyncio.AbstractEventLoop":
        """One for the worker's whole life, since connections and locks belong to the loop that made them."""
        import asyncio  # slow to import, and few models need it

        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        return loop


def result_of(task: "asyncio.Task[Any]") -> Any:
    if task.cancelled():  # CancelledError is no Exception, and would end the worker
        raise RuntimeError("The model's call was cancelled.")
    return task.result()
