"""Runs slow decoding and encoding in other processes. A thread would hold the interpreter lock."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar, cast

from unbatch.workers.messages import Call, Failure
from unbatch.workers.process import WorkerProcess
from unbatch_client.errors import UnbatchError

Result = TypeVar("Result")

_HUGE_BYTES = 2**22
_IDLE_S = 30


class _Helper:
    """A process that starts when it is needed, and ends when it is idle, giving back its memory."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._process: WorkerProcess | None = None
        self._idle_timer: asyncio.TimerHandle | None = None

    async def ask(self, nbytes: int, command: Call) -> Any:
        await self._turn.acquire()
        try:
            if self._idle_timer:
                self._idle_timer.cancel()
            if not self._process or not self._process.is_alive:
                self._process = WorkerProcess(threads=1)
            asking = asyncio.create_task(self._process.ask(command, nbytes=nbytes))
        except BaseException:
            self._turn.release()
            raise
        asking.add_done_callback(self._end_turn)
        # If our caller hangs up, the process is busy all the same, and keeps its turn until it is done.
        return await asyncio.shield(asking)

    async def stop(self) -> None:
        if self._process:
            await self._process.stop()

    def _end_turn(self, _: object) -> None:
        assert self._process
        self._idle_timer = asyncio.get_running_loop().call_later(_IDLE_S, self._process.kill, "It was idle.")
        self._turn.release()


class Offloader:
    def __init__(self) -> None:
        # Two, so that a job of milliseconds never waits behind one of seconds.
        self._for_large, self._for_huge = _Helper(), _Helper()

    async def run(self, nbytes: int, function: Callable[..., Result], *arguments: Any) -> Result:
        """`nbytes` says roughly how much work it is. Large data should go both ways as NumPy arrays."""
        helper = self._for_huge if nbytes > _HUGE_BYTES else self._for_large
        result = await helper.ask(nbytes, Call(function, arguments))
        if isinstance(result, Failure) and result.lost_worker:
            result = await helper.ask(nbytes, Call(function, arguments))  # it may have been killed
        if isinstance(result, UnbatchError):
            raise result
        if isinstance(result, Failure):
            raise RuntimeError(result.traceback or result.message)
        return cast(Result, result)

    async def stop(self) -> None:
        await asyncio.gather(self._for_large.stop(), self._for_huge.stop())
