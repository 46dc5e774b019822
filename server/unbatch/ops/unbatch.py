"""Unbatch: gives each caller of Batch its own rows of the result."""

from functools import partial

from unbatch.core.rows import Tensor, scatter
from unbatch.ops.arguments import as_batch_index, as_integer, as_rows
from unbatch.ops.errors import AlreadyExists
from unbatch.ops.mailbox import Mailbox
from unbatch.ops.sharing import shared_state


class Unbatch:
    """Every caller of `Batch` passes on what it has. The one with the batch hands out the rows.

    A caller waits for its rows, and rows wait for their caller, for `timeout_micros` at most.
    """

    def __init__(
        self, *, timeout_micros: int, container: str = "", shared_name: str = "", name: str = ""
    ) -> None:
        create = partial(Mailbox, as_integer("timeout_micros", timeout_micros, at_least=0))
        self._mailbox = shared_state(Unbatch, container, shared_name or name, create)

    async def __call__(self, batched_tensor: Tensor, batch_index: Tensor, id: int) -> Tensor:
        """The rows of `id`, as a view of the batch."""
        batch = as_rows("batched_tensor", batched_tensor)
        index = as_batch_index(batch_index, len(batch))
        id = as_integer("id", id)
        mailbox = self._mailbox()
        if mailbox.is_awaited(id):
            raise AlreadyExists(f"Another caller is waiting for the rows of id {id}.")
        for owner, _, _ in index:
            if mailbox.holds(owner):
                raise AlreadyExists(f"Rows of id {owner} from an earlier batch have not been claimed yet.")

        # Nothing is awaited until all the rows are handed out, so a cancellation cannot interrupt it.
        for owner, rows in scatter(batch, index).items():
            mailbox.put(owner, rows)
        return await mailbox.take(id)
