"""Keeps large copies, hashes and comparisons off the event loop, where they would hold up every caller."""

import asyncio
from collections.abc import Callable, Iterable
from typing import TypeVar

from unbatch.batching.unbatch import RawOutputs
from unbatch.workers.process import THREAD_COPY_BYTES

_Result = TypeVar("_Result")


def is_large(nbytes: int) -> bool:
    return nbytes > THREAD_COPY_BYTES


def in_thread_if_large(nbytes: int, work: Callable[[], _Result]) -> asyncio.Future[_Result]:
    """Starts work on about `nbytes` at once. Small work is done by the time that this returns."""
    loop = asyncio.get_running_loop()
    if is_large(nbytes):
        return loop.run_in_executor(None, work)
    done: asyncio.Future[_Result] = loop.create_future()
    done.set_result(work())
    return done


def bytes_in(answers: Iterable[RawOutputs]) -> int:
    outputs = (output for answer in answers for output in answer.values())
    return sum(sum(row.nbytes for row in each) if isinstance(each, list) else each.nbytes for each in outputs)
