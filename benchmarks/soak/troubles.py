"""What one troublesome caller can do to a model. A polite caller must be answered during or after each."""

import asyncio
import itertools
import json
import random
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from benchmarks.soak import neighbours
from benchmarks.soak.caller import Line, Tally
from tests.support.serving import tensor
from tests.support.wire import post

_FLOOD_S = 1.5
_FLOODERS = 24
_SHED = {200, 503, 504}
_CONVICTED = {400, 500, 504}


class Troubles:
    def __init__(self, port: int, folder: Path, tally: Tally, seed: int) -> None:
        self._port, self._folder, self._tally = port, folder, tally
        self._random = random.Random(seed)
        self._serials = itertools.count(1)
        self.each: list[Callable[[], Awaitable[None]]] = [
            lambda: self._flood(lambda: self._ask([self._value()] * 200, _SHED, timeout_micros=200_000)),
            lambda: self._flood(lambda: self._ask([neighbours.RAISE], {500, 503})),
            lambda: self._flood(lambda: self._ask([self._value()] * 64, _SHED, priority=1)),
            lambda: self._flood(lambda: self._ask([self._value()], _SHED, flavour=next(self._serials))),
            lambda: self._then_polite(self._ask([neighbours.SLOW], {200}, timeout_micros=20_000_000)),
            lambda: self._then_polite(self._ask([1] * 4, {200}, length=neighbours.ROOM_ELEMENTS // 2)),
            lambda: self._then_polite(self._ask([neighbours.BREAK], {500})),
            lambda: self._resend(neighbours.CRASH),
            lambda: self._resend(neighbours.HANG, timeout_micros=500_000),
            self._stall_a_replacement,
            self._ask_for_unequal_rows,
            self._pile_up_large_answers,
            self._download_slowly,
        ]

    async def _flood(self, send: Callable[[], Awaitable[None]]) -> None:
        clock = asyncio.get_running_loop().time
        ends_at = clock() + _FLOOD_S

        async def repeat(call: Callable[[], Awaitable[None]]) -> None:
            while clock() < ends_at:
                await call()

        await asyncio.gather(repeat(self._ask_politely), *(repeat(send) for _ in range(_FLOODERS)))

    async def _then_polite(self, trouble: Awaitable[None]) -> None:
        await trouble
        await self._ask_politely()

    async def _resend(self, order: int, **parameters: int) -> None:
        length = 1 + next(self._serials) % 1000  # a request that has not been convicted yet
        for _ in range(3):
            await self._then_polite(self._ask([order], _CONVICTED, length=length, **parameters))

    async def _stall_a_replacement(self) -> None:
        mark = self._folder / neighbours.STALL_MARK
        mark.touch()
        await self._resend(neighbours.CRASH)
        while mark.exists():
            await self._ask_politely()

    async def _ask_for_unequal_rows(self) -> None:
        counts = [100_000] + [0] * 900
        if answer := await self._post("/v1/models/search:predict", {"instances": counts}, {200}):
            self._compare([len(row["hits"]) for row in answer["predictions"]], counts)
        await self._post("/v2/models/search/infer", {"inputs": [tensor("n", "INT64", [901], counts)]}, {413})

    async def _pile_up_large_answers(self) -> None:
        message = {"instances": [1] * 2048, "parameters": {"timeout_micros": 700_000}}
        await asyncio.gather(*(self._post("/v1/models/wide:predict", message, _SHED) for _ in range(8)))

    async def _download_slowly(self) -> None:
        rows = 2**15  # 128 MiB each
        message = {
            "inputs": [tensor("id", "FP32", [rows], [0] * rows)],
            "parameters": {"binary_data_output": True},
        }
        lines = [Line(self._port, self._tally) for _ in range(2)]
        readers = [
            await line.send(post("/v2/models/wide/infer", json.dumps(message).encode())) for line in lines
        ]
        for _ in range(20):
            await asyncio.gather(self._ask_politely(), *(reader.read(2**16) for reader in readers))
        for line in lines:
            line.hang_up()

    async def _ask_politely(self) -> None:
        await self._ask([self._value()], {200})

    async def _ask(self, firsts: list[int], statuses: set[int], length: int = 1, **parameters: int) -> None:
        message = {"instances": [[first] * length for first in firsts], "parameters": parameters}
        if answer := await self._post("/v1/models/fragile:predict", message, statuses):
            self._compare(answer["predictions"], firsts)

    async def _post(self, path: str, message: object, statuses: set[int]) -> Any:
        line = Line(self._port, self._tally)
        try:
            return await line.exchange(post(path, json.dumps(message).encode()), statuses)
        finally:
            line.hang_up()

    def _compare(self, got: object, expected: object) -> None:
        if got != expected:
            self._tally.add_problem("wrong", f"{got} for {expected}")

    def _value(self) -> int:
        return self._random.getrandbits(22)
