"""`unbatch.Engine`: one model, batched inside your own asyncio program."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Self

from msgspec.structs import replace

from unbatch.batching.unbatch import Outputs
from unbatch.batching.uneven import padded
from unbatch.core.futures import WithdrawingFuture
from unbatch.core.rendezvous import new_id
from unbatch.core.rows import BatchIndex, scatter, unstack_along
from unbatch.engine.door import Door, Timing
from unbatch.engine.embedded.streams import ChunkIterators
from unbatch.engine.loading.repository import Repository
from unbatch.engine.mixed_shapes import AnyShapes
from unbatch.engine.plans.plan import Plan
from unbatch.models.errors import LoadError
from unbatch.models.mixed_request import make_mixed_request
from unbatch.models.request import Request
from unbatch.models.sequences import take_step
from unbatch.models.signature import Signature
from unbatch.models.validation import check_count, make_request
from unbatch.workers.long_text import unpacked_copy
from unbatch_client.errors import InvalidArgument, TooLarge, Unavailable, UnbatchError
from unbatch_client.result import Result


class Engine:
    """Use it with `async with`. The model is loaded on entry, and its workers end on exit."""

    def __init__(self, model: object, *, init: Mapping[str, Any] | None = None, **settings: Any) -> None:
        """`model` is a decorated function or class, a pipeline, or a target as on the command line."""
        self._plan = Plan.from_python([model], init, settings)
        self._repository = Repository()
        self._sink = FutureSink()
        self._chunks = ChunkIterators()

    async def __aenter__(self) -> Self:
        self._repository, self._chunks = Repository(), ChunkIterators()  # as it may be entered again
        await self._repository.load(self._plan)
        self._name, *others = [model.signature.name for model in self._repository.main_models]
        if others:
            await self._repository.stop()
            names = ", ".join([self._name, *others])
            raise LoadError(f"An Engine runs one model, but found {names}. Use FILE:ATTRIBUTE.")
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                self._chunks.close()
                await self._repository.drain()
        finally:
            await self._repository.stop()

    async def infer(
        self,
        inputs: Mapping[str, Any],
        *,
        parameters: Mapping[str, Any] | None = None,
        timeout_micros: int | None = None,
        priority: int = 0,
        version: int | str | None = None,
    ) -> Result:
        """The model's outputs for these rows. Don't change the input arrays until it returns."""
        return await self._sink.submit(
            *self._prepare(self._choose(version, parameters), inputs, parameters, timeout_micros, priority)
        )

    def stream(
        self,
        inputs: Mapping[str, Any],
        *,
        parameters: Mapping[str, Any] | None = None,
        timeout_micros: int | None = None,
        priority: int = 0,
        version: int | str | None = None,
    ) -> AsyncIterator[Result]:
        """A streaming model's chunks for one example. The timeout covers the wait for the first."""
        model = self._choose(version)
        return self._chunks.stream(
            model, self._prepare(model, inputs, parameters, timeout_micros, priority)[1]
        )

    def _choose(self, version: int | str | None, parameters: Mapping[str, Any] | None = None) -> Door:
        if not self._repository.has_started:
            raise Unavailable("The engine has not started. Use it with `async with`.")
        if version is None and parameters and isinstance(id := parameters.get("sequence_id"), int | str):
            return self._repository.choose_for_sequence(self._name, id)
        return self._repository.choose(self._name, "" if version is None else str(version))

    def _prepare(
        self,
        model: Door,
        inputs: Mapping[str, Any],
        parameters: Mapping[str, Any] | None,
        timeout_micros: int | None,
        priority: int,
    ) -> tuple[Door, Request]:
        arrived_at = time.monotonic()
        step = take_step(parameters := dict(parameters or {})) if model.signature.state else None
        try:
            request = make_request(model.signature, inputs, parameters)
        except InvalidArgument:
            if not (mixed := make_mixed_request(model.signature, inputs, parameters)):
                raise
            model, request = model if step else AnyShapes(model), mixed
        request = replace(
            request,
            id=new_id(),
            arrived_at=arrived_at,
            timeout_micros=None if timeout_micros is None else check_count("timeout_micros", timeout_micros),
            priority=check_count("priority", priority),
            step=step,
        )
        return model, request


class FutureSink:
    """Gives each request's caller a future."""

    def __init__(self) -> None:
        self._callers: dict[int, tuple[asyncio.Future[Result], Signature, bool]] = {}

    def submit(self, model: Door, request: Request) -> asyncio.Future[Result]:
        def withdraw() -> None:
            del self._callers[request.id]
            model.withdraw(request.id)

        answer: WithdrawingFuture[Result] = WithdrawingFuture(withdraw)
        self._callers[request.id] = answer, model.signature, request.layout.is_single
        model.submit_many([request], self)
        return answer

    def on_outputs(self, outputs: Outputs, index: BatchIndex, timings: Sequence[Timing]) -> None:
        first_id = index[0][0]
        signature = self._callers[first_id][1]
        try:
            outputs, specs = padded(signature, outputs), signature.reply_outputs
        except TooLarge as error:
            self.on_error(first_id, error, timings[0])
            return
        columns = {name: scatter(outputs[name], index, spec.batch_axis) for name, spec in specs.items()}
        if len(outputs) > len(specs):  # the lengths that rows of different shapes bring
            columns |= {name: scatter(array, index) for name, array in outputs.items() if name not in specs}
        for (id, _, _), timing in zip(index, timings, strict=True):
            answer, _, is_single = self._callers.pop(id)
            result = Result()
            for name, column in columns.items():
                rows = unstack_along(column[id], specs[name].batch_axis)[0] if is_single else column[id]
                # Copied, because a view would keep the whole batch alive, other callers' rows included.
                result[name] = unpacked_copy(rows)
            result.queue_ms, result.compute_ms = timing.queue_s * 1e3, timing.compute_s * 1e3
            result.batch_size, result.model_version = timing.batch_size, signature.version
            answer.set_result(result)

    def on_error(self, id: int, error: UnbatchError, timing: Timing) -> None:
        self._callers.pop(id)[0].set_exception(error)
