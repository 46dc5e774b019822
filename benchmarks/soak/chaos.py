"""The faults that strike the server as a whole. Each returns once the server has got over it."""

import asyncio
import contextlib
import random
import signal
from pathlib import Path

import psutil

from benchmarks.soak import model
from benchmarks.soak.caller import REPLY_TIMEOUT_S, Caller, Tally
from benchmarks.soak.troubles import Troubles
from tests.support.serving import ServerProcess


def write_version(file: Path, last_line: str = "") -> None:
    file.write_text(f"{Path(model.__file__).read_text()}{last_line}\n")


class Chaos:
    """Faults take turns, because a request that is present at two deaths is rightly blamed for them."""

    def __init__(self, server: ServerProcess, file: Path, tally: Tally, seed: int) -> None:
        self._server, self._file, self._tally = server, file, tally
        self._random = random.Random(seed)
        self._caller = Caller(server.port, tally, seed)
        self._troubles = Troubles(server.port, file.parent, tally, seed)

    async def run_round(self, ends_at: float) -> None:
        """Each fault once, in random order, spread over the time until `ends_at`."""
        faults = [self._kill, self._crash, self._reload, self._reload_broken, *self._troubles.each]
        self._tally.outcomes["troubles"] += len(self._troubles.each)
        self._random.shuffle(faults)
        while faults:
            async with asyncio.timeout(2 * REPLY_TIMEOUT_S):
                await faults.pop()()
                await self._caller.ask()
            await asyncio.sleep((ends_at - asyncio.get_running_loop().time()) / (len(faults) + 1))
        self._caller.hang_up()

    async def _kill(self) -> None:
        for worker in self._server.workers:  # the models', and any that decodes large JSON
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.kill()
        self._tally.outcomes["kills"] += 1

    async def _crash(self) -> None:
        await self._caller.provoke(model.CRASH)
        self._tally.outcomes["crashes"] += 1

    async def _reload(self) -> None:
        version = self._tally.newest_version + 1
        self._load(f"VERSION = {version}")
        while self._tally.newest_version < version:
            await self._caller.ask()
        self._tally.outcomes["reloads"] += 1

    async def _reload_broken(self) -> None:
        tried = self._file.with_name("tried")
        self._load(f"open({str(tried)!r}, 'w'); raise ImportError('broken')")
        while not tried.exists():
            await self._caller.ask()
        tried.unlink()
        self._tally.outcomes["broken reloads"] += 1

    def _load(self, last_line: str) -> None:
        write_version(self._file, last_line)
        self._server.process.send_signal(signal.SIGHUP)
