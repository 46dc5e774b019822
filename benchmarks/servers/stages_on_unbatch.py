"""The stages as an Unbatch pipeline, or one after another in a single model."""

from collections.abc import Callable
from typing import Any

import unbatch
from benchmarks.servers.stages import Stage, Staging, Value
from benchmarks.servers.workloads import WORKLOADS

staging = Staging.from_environment()
stages = staging.stages()


def spec(value: Value) -> dict[str, str]:
    return {value.name: f"{value.datatype}[{','.join(map(str, value.shape))}]"}


def step(stage: Stage) -> Callable[..., Any]:
    declare = unbatch.model(
        name=stage.name,
        inputs=spec(stage.takes),
        outputs=spec(stage.gives),
        per_row=stage.per_row,
        workers=stage.workers,
        backend=staging.backend if stage.workload else "numpy",
    )
    if not stage.workload:
        return declare(lambda **inputs: stage.function(inputs[stage.takes.name]))

    class Network:
        def __init__(self, xp: Any) -> None:
            self.function = WORKLOADS[stage.workload].build(xp)

        def __call__(self, pixels: Any) -> Any:
            return self.function(pixels)

    return declare(Network)


def one_model() -> Callable[..., Any]:
    first, last = stages[0], stages[-1]
    per_row = first.per_row and first is last
    # The JPEG that a check would need is not known here, and the rows are plainly independent.
    declare = unbatch.model(
        name="staged",
        inputs=spec(first.takes),
        outputs=spec(last.gives),
        per_row=per_row,
        check_independence=False,
    )
    if first is last:
        return declare(lambda x: first.function(x))
    return declare(lambda x: last.on_rows(first.on_rows(x)))


staged = one_model() if staging.as_one_model else unbatch.pipeline(*map(step, stages), name="staged")
