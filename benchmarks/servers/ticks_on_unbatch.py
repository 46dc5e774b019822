"""The streaming workload on Unbatch."""

import unbatch
from benchmarks.servers.setup import Setup
from benchmarks.servers.ticks import take_step

setup = Setup.from_environment()


@unbatch.model(inputs={"n": "int64"}, outputs={"tick": "int64"})
class Ticks:
    def start(self, n: int) -> int:
        return int(n)

    def step(self, states: list[int]) -> tuple[list[int], list[int | None]]:
        take_step(setup)
        return states, [n - 1 if n > 1 else None for n in states]
