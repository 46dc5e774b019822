"""`unbatch.Engine`: one model, batched inside your own asyncio program."""

import time
from collections.abc import Mapping
from functools import partial
from typing import Any, Self

from unbatch.engine.answers import Outputs
from unbatch.engine.plan import Plan
from unbatch.engine.repository import Repository
from unbatch.models.errors import LoadError
from unbatch.models.validation import check_count, make_request
from unbatch.ops.rendezvous import WithdrawingFuture
from unbatch.workers.long_text import unpacked_copy
from unbatch_client.errors import Unavailable
from unbatch_client.result import Result


class Engine:
    """Use it with `async with`. The model is loaded on entry, and its workers end on exit."""

    def __init__(self, model: object, *, init: Mapping[str, Any] | None = None, **settings: Any) -> None:
        """`model` is a decorated function or class, or a target as on the command line."""
        self._plan = Plan.from_python([model], init, settings)
        self._repository = Repository()

    async def __aenter__(self) -> Self:
        await self._repository.load(self._plan)
        if len(names := self._repository.models) > 1:
            await self._repository.stop()
            raise LoadError(f"An Engine runs one model, but found {', '.join(names)}. Use FILE:ATTRIBUTE.")
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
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
    ) -> Result:
        """The model's outputs for these rows. Don't change the input arrays until it returns."""
        arrived_at = time.monotonic()
        if not self._repository.models:
            raise Unavailable("The engine has not started. Use it with `async with`.")
        (model,) = self._repository.models.values()
        request = make_request(model.signature, inputs, parameters)
        request.arrived_at = arrived_at
        request.timeout_micros = (
            None if timeout_micros is None else check_count("timeout_micros", timeout_micros)
        )
        request.priority = check_count("priority", priority)

        answer: WithdrawingFuture[Outputs] = WithdrawingFuture(partial(model.withdraw, request))
        model.submit(request, answer)
        # Copied, because a view would keep the whole batch alive, other callers' rows included.
        result = Result({name: unpacked_copy(array) for name, array in (await answer).items()})
        result.queue_ms, result.compute_ms = (seconds * 1e3 for seconds in request.timing_s(time.monotonic()))
        result.batch_size = request.batch_size
        return result
