"""Finds the rows that each step of a pipeline is given, so that `unbatch check` can try them."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from unbatch.core.rendezvous import new_id
from unbatch.engine.door import Sink
from unbatch.engine.embedded.engine import FutureSink
from unbatch.engine.pipelines.served import ServedPipeline
from unbatch.models.errors import LoadError
from unbatch.models.request import Request
from unbatch_client.errors import UnbatchError

_Submit = Callable[[Sequence[Request], Sink], None]


async def rows_by_step(pipeline: ServedPipeline, rows: Sequence[Request]) -> dict[str, list[Request]]:
    """Runs each row through the pipeline, and listens in. Raises LoadError if every row fails."""
    heard: dict[str, list[Request]] = {step.signature.name: [] for step in pipeline.steps}
    own_submits = {step: step.submit_many for step in pipeline.steps}
    errors = []
    for step, submit in own_submits.items():
        step.submit_many = partial(_listen, heard[step.signature.name], submit)
    for row in rows:
        try:
            await FutureSink().submit(pipeline, replace(row, id=new_id(), arrived_at=time.monotonic()))
        except UnbatchError as error:
            errors.append(error)
    for step, submit in own_submits.items():
        step.submit_many = submit
    if rows and len(errors) == len(rows):
        raise LoadError(f"Pipeline {pipeline.signature.name!r} failed on every sample row. {errors[0]}")
    return heard


def _listen(heard: list[Request], submit: _Submit, requests: Sequence[Request], sink: Sink) -> None:
    heard += requests
    submit(requests, sink)
