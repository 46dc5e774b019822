"""Where an operation keeps its state, and which operations share it.

Futures and timers belong to one event loop, while an operation may be made at import time and then
used on several. So state is made on first use, once for each loop.
"""

import asyncio
from collections.abc import Callable
from typing import Any, Generic, TypeVar

State = TypeVar("State")


class _PerLoop(Generic[State]):
    def __init__(self, create: Callable[[], State]) -> None:
        self._create = create
        self._states: dict[asyncio.AbstractEventLoop, State] = {}

    def get(self) -> State:
        loop = asyncio.get_running_loop()
        if loop not in self._states:
            # Weak keys would not free a finished loop, because its state refers back to it.
            # The copy is for loops on other threads, which may be doing the same.
            for other in list(self._states):
                if other.is_closed():
                    self._states.pop(other, None)
            self._states[loop] = self._create()
        return self._states[loop]


_NAMED: _PerLoop[dict[tuple[type, str, str], Any]] = _PerLoop(dict)


def shared_state(kind: type, container: str, name: str, create: Callable[[], State]) -> Callable[[], State]:
    """A getter of the running loop's state. The first operation to be called under a name creates it.

    An operation with no name shares with no other.
    """
    if not name:
        return _PerLoop(create).get

    def get() -> State:
        states, key = _NAMED.get(), (kind, container, name)
        if key not in states:
            states[key] = create()
        state: State = states[key]
        return state

    return get
