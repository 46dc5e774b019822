"""UnbatchGrad: the way back through Unbatch, from each caller's gradient to the batch's."""

import asyncio
from functools import partial

import numpy as np

from unbatch.core.rows import BatchIndex, Tensor, gather
from unbatch.ops.arguments import Layout, as_batch_index, as_integer, as_rows, require_alike
from unbatch.ops.mailbox import Mailbox
from unbatch.ops.sharing import shared_state
from unbatch_client.errors import InvalidArgument


class UnbatchGrad:
    """The caller that had the batch gets every gradient, in index order. The others get no rows.

    It waits for the gradients, and they wait for it, for `timeout_micros` at most.
    """

    def __init__(
        self, *, timeout_micros: int = 60_000_000, container: str = "", shared_name: str = "", name: str = ""
    ) -> None:
        create = partial(_Gradients, as_integer("timeout_micros", timeout_micros, at_least=0))
        self._gradients = shared_state(UnbatchGrad, container, shared_name or name, create)

    async def __call__(self, original_input: Tensor, batch_index: Tensor, grad: Tensor, id: int) -> Tensor:
        """`original_input` is what this caller gave to Unbatch, and `grad` belongs to what it got back."""
        batch_rows = len(as_rows("original_input", original_input))
        index = as_batch_index(batch_index, batch_rows)
        grad = as_rows("grad", grad)
        id = as_integer("id", id)
        if batch_rows and not index:
            raise InvalidArgument(f"original_input has {batch_rows} rows, but batch_index is empty.")
        _require_row_counts(index, {id: grad})

        gradients = self._gradients()
        ids = [owner for owner, _, _ in index]
        gradients.require_uncollected(ids)
        gradients.offer(id, grad)
        if not index:
            return grad[:0]

        grads = await gradients.collect(ids)
        _require_row_counts(index, dict(zip(ids, grads, strict=True)))
        require_alike("The gradients' rows", [Layout.of_row(piece) for piece in grads])
        # Padding reached no caller, so its gradient is zero.
        padding_rows = batch_rows - index[-1][2]
        return gather([*grads, np.zeros_like(grads[0], shape=(padding_rows, *grads[0].shape[1:]))])


class _Gradients:
    """A mailbox in which an id stays taken until its whole batch has been collected."""

    def __init__(self, timeout_micros: int) -> None:
        self._mailbox = Mailbox(timeout_micros)
        self._has_arrived: dict[int, bool] = {}  # for each id that is being collected

    def require_uncollected(self, ids: list[int]) -> None:
        for id in ids:
            if id in self._has_arrived:
                raise InvalidArgument(f"Another batch is collecting the gradient of id {id}.")

    def offer(self, id: int, grad: Tensor) -> None:
        if self._mailbox.holds(id) or self._has_arrived.get(id):
            raise InvalidArgument(f"A gradient for id {id} has been given already.")
        if id in self._has_arrived:
            self._has_arrived[id] = True
        self._mailbox.put(id, grad)

    async def collect(self, ids: list[int]) -> list[Tensor]:
        futures = {id: self._mailbox.take(id) for id in ids}
        self._has_arrived |= {id: future.done() for id, future in futures.items()}
        try:
            return await asyncio.gather(*futures.values())
        finally:
            for id, future in futures.items():
                future.cancel()
                del self._has_arrived[id]


def _require_row_counts(index: BatchIndex, grads: dict[int, Tensor]) -> None:
    for id, start, end in index:
        if id in grads and len(grads[id]) != end - start:
            raise InvalidArgument(
                f"The gradient of id {id} has {len(grads[id])} rows, but batch_index gives it {end - start}."
            )
