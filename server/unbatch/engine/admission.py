"""The reasons to refuse a valid request."""

from unbatch.models.request import Request
from unbatch.models.settings import ModelSettings
from unbatch.scheduling.scheduler import Scheduler
from unbatch_client.errors import TooLarge, Unavailable


def check_room(request: Request, scheduler: Scheduler, settings: ModelSettings) -> None:
    """Raises TooLarge if the request could never fit, and Unavailable if it can't just now."""
    if settings.max_batch_elements and not scheduler.packer.rows_that_fit(request.length, settings.max_rows):
        raise TooLarge(
            f"A row has {request.length} elements, which doesn't fit in a batch of "
            f"max_batch_elements ({settings.max_batch_elements}). Shorten it."
        )
    queue = scheduler.queue
    if queue.rows + request.rows > settings.max_queued_rows:
        raise _no_room("rows", request.rows, queue.rows, settings.max_queued_rows)
    if queue.nbytes + request.nbytes > settings.max_queued_bytes:
        raise _no_room("bytes", request.nbytes, queue.nbytes, settings.max_queued_bytes)


def hopeless_error(request: Request) -> Unavailable:
    allowed_ms = (request.deadline - request.arrived_at) * 1e3
    return Unavailable(
        f"The request can't finish within its deadline of {allowed_ms:.6g} ms, because the model is busy. "
        "Retry later, or allow more time."
    )


def _no_room(unit: str, needed: int, queued: int, limit: int) -> Exception:
    if needed > limit:
        return TooLarge(f"The request needs {needed} {unit}, but max_queued_{unit} is {limit}. Split it.")
    return Unavailable(f"The queue is full: {queued} {unit} are waiting, and max_queued_{unit} is {limit}.")
