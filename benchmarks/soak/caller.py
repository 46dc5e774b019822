"""One connection's worth of random requests, each with the reply that it must get."""

import asyncio
import gzip
import json
import random
import re
import sys
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from benchmarks.soak.model import DROP_ROW, RAISE, WIDTH
from tests.support.wire import body_of, head, post, post_in_chunks

REPLY_TIMEOUT_S = 70  # a little over the default deadline
_PROBLEMS_SHOWN = 20
_INFER = "/v2/models/soak/infer"
_ROWS_FOR_ANOTHER_PROCESS = 2500  # so much JSON isn't decoded on the event loop


@dataclass
class Tally:
    outcomes: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)
    newest_version: int = 0  # that any answer has come from

    def add_problem(self, kind: str, detail: str) -> None:
        self.outcomes[kind] += 1
        self.problems.append(f"{kind}: {detail[:500]}")
        if len(self.problems) <= _PROBLEMS_SHOWN:  # at once, as the run may not reach its end
            print(self.problems[-1], file=sys.stderr)


class Line:
    """One connection, which is opened when it is needed."""

    def __init__(self, port: int, tally: Tally) -> None:
        self._port, self._tally = port, tally
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def send(self, request: bytes) -> asyncio.StreamReader:
        self._streams = self._streams or await asyncio.open_connection("127.0.0.1", self._port)
        self._streams[1].write(request)
        return self._streams[0]

    async def exchange(self, request: bytes, statuses: set[int]) -> Any:
        """The reply's JSON if it is a 200, and otherwise None. Any status but these is a problem."""
        try:
            async with asyncio.timeout(REPLY_TIMEOUT_S):
                reader = await self.send(request)
                reply_head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(re.findall(rb"\ncontent-length: (\d+)", reply_head)[0]))
        except (OSError, EOFError) as error:
            self._tally.add_problem("missing", f"{error!r} after {request[:300]!r}")
            self.hang_up()
            return None
        status = int(reply_head.split()[1])
        if status not in statuses:
            self._tally.add_problem("wrong", f"{status} {body[:150]!r} for {request[:300]!r}")
        elif status == 200:
            return json.loads(body)
        else:
            self._tally.outcomes["errors"] += 1
        return None

    def hang_up(self) -> None:
        if self._streams:
            self._streams[1].close()
        self._streams = None


class Caller(Line):
    def __init__(self, port: int, tally: Tally, seed: int) -> None:
        super().__init__(port, tally)
        self._random = random.Random(seed)

    async def call_until(self, done: asyncio.Event) -> None:
        weights = {
            lambda: self.ask(): 850,
            lambda: self.ask(rows=self._random.randint(2, 100)): 10,
            lambda: self.ask(rows=_ROWS_FOR_ANOTHER_PROCESS): 0.2,
            self._ask_gzipped_in_chunks: 30,
            self._ask_in_a_hurry: 30,
            lambda: self.provoke(self._random.choice([RAISE, DROP_ROW])): 10,
            self._send_a_bad_body: 40,
            self._break_a_limit: 10,
            self._hang_up_midway: 20,
        }
        while not done.is_set():
            await self._random.choices(list(weights), list(weights.values()))[0]()
        self.hang_up()

    async def ask(self, rows: int = 1) -> None:
        x = self._rows(rows)
        await self._check(post(self._target(), body_of(x)), {200}, x)

    async def provoke(self, order: int) -> None:
        await self._check(post(self._target(), body_of([[order, *self._rows(1)[0][1:]]])), {500})

    async def _ask_gzipped_in_chunks(self) -> None:
        x = self._rows(1)
        body = gzip.compress(body_of(x), 1)
        request = post_in_chunks(self._target(), [body[:9], body[9:]], {"content-encoding": "gzip"})
        await self._check(request, {200}, x)

    async def _ask_in_a_hurry(self) -> None:
        x, deadline = self._rows(1), {"timeout-micros": self._random.randrange(10_000)}
        await self._check(post(self._target(), body_of(x), deadline), {200, 503, 504}, x)

    async def _send_a_bad_body(self) -> None:
        bodies = [body_of([[1, 2]]), body_of(self._rows(1))[:-5], self._random.randbytes(50), b"[" * 1000]
        await self._check(post(self._target(), self._random.choice(bodies)), {400})

    async def _break_a_limit(self) -> None:
        headers, status = self._random.choice(
            [({"content-length": 2**40}, 413), ({"cookie": "a" * 2**16}, 431)]
        )
        await self._check(head(self._target(), headers), {status})
        self.hang_up()

    async def _hang_up_midway(self) -> None:
        request = post(self._target(), body_of(self._rows(1)).ljust(self._random.choice([0, 100_000])))
        await self.send(request[: self._random.choice([None, self._random.randrange(len(request))])])
        await asyncio.sleep(self._random.choice([0, 0.001]))
        self.hang_up()
        self._tally.outcomes["hang-ups"] += 1

    def _target(self) -> str:
        return _INFER + ("?trace=1" if self._random.random() < 0.2 else "")

    def _rows(self, count: int) -> list[list[int]]:
        """Random, so that another caller's answer can't pass for this one's. float32 holds them exactly."""
        return [[self._random.getrandbits(22) for _ in range(WIDTH)] for _ in range(count)]

    async def _check(self, request: bytes, statuses: set[int], x: list[list[int]] | None = None) -> None:
        tally, least_version = self._tally, self._tally.newest_version
        if message := await self.exchange(request, statuses):
            y, versions = (output["data"] for output in message["outputs"])
            if y != [2 * value + 1 for row in x or [] for value in row] or min(versions) < least_version:
                tally.add_problem("wrong", f"{message} for {x}, since version {least_version}")
            else:
                tally.outcomes["answers"] += 1
                tally.newest_version = max(tally.newest_version, *versions)
