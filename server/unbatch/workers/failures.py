"""Turns an exception in a worker into the Failure that the server is told."""

import errno
import traceback
from collections.abc import Iterator
from pathlib import Path

from unbatch.backends import Backend, BackendUnavailable
from unbatch.models.errors import LoadError
from unbatch.workers.messages import Cause, Failure
from unbatch.workers.returned import BadOutput
from unbatch_client.errors import InvalidArgument

_OWN_CODE = str(Path(__file__).parent.parent)
_MAX_MESSAGE_CHARS = 1000
# By name, as importing their libraries would take seconds: Python and CuPy, PyTorch, and TensorFlow.
_MEMORY_ERROR_TYPES = {"MemoryError", "OutOfMemoryError", "ResourceExhaustedError"}
# ONNX Runtime, JAX, CUDA's libraries and PyTorch's host allocator have no type for it.
_MEMORY_ERROR_TEXTS = (
    "out of memory",
    "out_of_memory",
    "allocate memory",
    "bad_alloc",
    "resource_exhausted",
    "oom when allocating",
    "is smaller than requested bytes",
    "_status_alloc_failed",
)


def describe_failure(error: Exception, backend: Backend | None, callers_values: list[object]) -> Failure:
    """Also lets the backend recover. `callers_values` are the batch's strings and parameters."""
    is_ours = isinstance(error, LoadError | BackendUnavailable | BadOutput | InvalidArgument)
    message = str(error) if is_ours else f"{type(error).__name__}: {error}"
    report = traceback.TracebackException.from_exception(error)
    site = f"{type(error).__name__} at {report.stack[-1].filename}:{report.stack[-1].lineno}"
    while report.stack and report.stack[0].filename.startswith(_OWN_CODE):
        del report.stack[0]
    traceback.clear_frames(error.__traceback__)  # they hold the arrays that recover() should free

    if backend and not backend.recover():
        cause = Cause.CRASHED
    elif isinstance(error, InvalidArgument):
        cause = Cause.INVALID_ARGUMENT
    elif not is_ours and any(
        is_out_of_memory(each, callers_values) for each in (error, error.__cause__) if each
    ):
        cause = Cause.OUT_OF_MEMORY
    else:
        cause = Cause.RAISED
    printable = message[:_MAX_MESSAGE_CHARS].encode(errors="backslashreplace").decode()
    return Failure(cause, printable, "" if is_ours else "".join(report.format()), site)


def is_out_of_memory(error: BaseException, callers_values: list[object]) -> bool:
    if any(kind.__name__ in _MEMORY_ERROR_TYPES for kind in type(error).__mro__):
        return True
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    # An exception may quote a caller, who must not be able to make everyone's batches smaller.
    text = str(error).lower()
    blames_a_value = isinstance(error, ValueError | LookupError | TypeError | AssertionError)
    if blames_a_value and not text.startswith("resource_exhausted: "):  # JAX has such a ValueError
        return False
    return any(
        sign in text and not any(sign in own.lower() for own in _texts_in(callers_values))
        for sign in _MEMORY_ERROR_TEXTS
    )


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _texts_in(item)
    elif isinstance(value, str | bytes):
        yield value if isinstance(value, str) else value.decode("latin-1")
