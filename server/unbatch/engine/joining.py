"""Joins the pieces of an answer, in a thread if they are large enough to hold up other requests."""

import asyncio
from collections.abc import Callable

from unbatch.batching.unbatch import Answer
from unbatch.workers.process import THREAD_COPY_BYTES
from unbatch_client.errors import ModelError


def join_answer(
    join: Callable[[], Answer],
    nbytes: int,
    on_answer: Callable[[Answer], None],
    on_error: Callable[[ModelError], None],
) -> None:
    """A small answer has been joined and handed on by the time that this returns."""

    def finish(result: Callable[[], Answer]) -> None:
        try:
            answer = result()
        except (MemoryError, ValueError):  # NumPy raises the second for a size that no memory could hold
            on_error(ModelError("There is not enough memory for the answer. Split the request."))
        else:
            on_answer(answer)

    if nbytes <= THREAD_COPY_BYTES:
        finish(join)
    else:
        joining = asyncio.get_running_loop().run_in_executor(None, join)
        joining.add_done_callback(lambda _: finish(joining.result))
