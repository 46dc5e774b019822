"""BatchFunction: a function over batches, awaited one request at a time.

Each batch runs in a task of its own, not in a caller's, so cancelling a caller affects no other.
"""

import asyncio
import contextvars
import inspect
from collections.abc import Callable, Coroutine, Hashable, Sequence
from functools import partial, update_wrapper
from typing import Any, Unpack, overload

from unbatch.core.rows import Tensor
from unbatch.ops.arguments import as_request
from unbatch.ops.batch_queue import Request, gather_requests
from unbatch.ops.batcher import Batcher, Batchers
from unbatch.ops.options import BatchFunctionKeywords, BatchOptions
from unbatch.ops.outputs import join_outputs, split_outputs
from unbatch.ops.sharing import shared_state
from unbatch_client.errors import InvalidArgument, ModelError, brief


class BatchFunction:
    """What `batch_function` makes of a function."""

    def __init__(self, function: Callable[..., Any], options: BatchOptions) -> None:
        if not callable(function):
            raise InvalidArgument(
                f"batch_function takes a function, and options by name, not {brief(function)}."
            )
        update_wrapper(self, function, updated=())
        self._function = function
        self._queue = options.batching_queue
        create = partial(Batchers, _FunctionBatcher, options)
        self._batchers = shared_state(BatchFunction, options.container, options.shared_name, create)

    async def __call__(self, *in_tensors: Tensor, captured_tensors: Sequence[Any] = ()) -> Any:
        """This caller's rows of the function's outputs.

        `captured_tensors` are not batched. The function gets those of the batch's last caller,
        after the batched tensors.
        """
        return await self._call(self._function, self._queue, *in_tensors, captured_tensors=captured_tensors)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Coroutine[Any, Any, Any]]:
        """As a method, it has a queue for each instance."""
        if instance is None or not hasattr(self._function, "__get__"):
            return self
        # The id cannot be reused while its queue exists, because the requests hold the instance.
        return partial(self._call, self._function.__get__(instance, owner), (self._queue, id(instance)))

    async def _call(
        self,
        function: Callable[..., Any],
        queue: Hashable,
        /,
        *in_tensors: Tensor,
        captured_tensors: Sequence[Any] = (),
    ) -> Any:
        request = Request(as_request(in_tensors), partial(_evaluate, function, tuple(captured_tensors)))
        replies = self._batchers().submit(queue, request)
        if len(replies) == 1:
            return await replies[0]
        await asyncio.gather(*replies, return_exceptions=True)
        return join_outputs([reply.result() for reply in replies])


@overload
def batch_function(
    function: Callable[..., Any], /, **options: Unpack[BatchFunctionKeywords]
) -> BatchFunction: ...
@overload
def batch_function(
    **options: Unpack[BatchFunctionKeywords],
) -> Callable[[Callable[..., Any]], BatchFunction]: ...
def batch_function(
    function: Callable[..., Any] | None = None, /, **options: Unpack[BatchFunctionKeywords]
) -> Any:
    """Turns an ordinary or async function over batches into an awaitable over single requests.

    An ordinary function runs in a thread, so that it doesn't block the event loop.
    """
    decorate = partial(BatchFunction, options=BatchOptions(**options))
    return decorate if function is None else decorate(function)


class _FunctionBatcher(Batcher[Any]):
    def _start(self, requests: list[Request]) -> None:
        # A batch belongs to no one caller, so it must not see the context variables of one.
        task = asyncio.create_task(self._run(requests), context=contextvars.Context())
        self._running.add(task)
        task.add_done_callback(partial(self._finish, requests))

    async def _run(self, requests: list[Request]) -> None:
        tensors, index = gather_requests(requests, self._options.allowed_batch_sizes)
        evaluate = requests[-1].evaluate
        assert evaluate
        replies = split_outputs(await evaluate(tensors), index, batch_rows=len(tensors[0]))
        for request, reply in zip(requests, replies, strict=True):
            self._replies.deliver(request.id, reply)

    def _finish(self, requests: list[Request], task: asyncio.Task[None]) -> None:
        # The callers were not cancelled themselves, so a CancelledError would mislead them.
        error = ModelError("The function was cancelled mid-batch.") if task.cancelled() else task.exception()
        if error is not None:
            for request in requests:
                self._replies.fail(request.id, error)
        self._running.remove(task)
        self._start_due_batches()


async def _evaluate(function: Callable[..., Any], captured: Sequence[Any], tensors: Sequence[Tensor]) -> Any:
    call = partial(function, *tensors, *captured)
    outputs = call() if inspect.iscoroutinefunction(function) else await asyncio.to_thread(_in_thread, call)
    # An object with an async `__call__`, or a lambda around an async function, shows itself only now.
    return await outputs if inspect.isawaitable(outputs) else outputs


def _in_thread(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except StopIteration as error:
        # A future cannot carry this one, and would never complete.
        raise RuntimeError("The function raised StopIteration.") from error
