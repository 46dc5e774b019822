"""Puts calls off to the end of the loop's turn, and then makes them in one run.

Python that alternates with system calls finds the processor's caches cold. So all sockets are read
before any request is decoded, and a batch's replies are all encoded before any is written.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any


class Runs:
    """It does what the loop's `call_soon` does, without a handle for each call."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._calls: deque[tuple[Callable[[Any], None], Any]] = deque()

    def add(self, function: Callable[[Any], None], argument: Any) -> None:
        if not self._calls:
            self._loop.call_soon(self._run)
        self._calls.append((function, argument))

    def _run(self) -> None:
        calls = self._calls
        try:
            while calls:
                function, argument = calls.popleft()
                function(argument)
        finally:
            if calls:  # one raised, which the loop logs
                self._loop.call_soon(self._run)
