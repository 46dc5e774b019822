"""The reasons to refuse a valid request."""

from collections.abc import Sequence

from unbatch.engine.failures.culprits import Culprits
from unbatch.engine.open_requests import OpenRequests
from unbatch.engine.running import RunningBatches
from unbatch.models.request import Layout
from unbatch.models.settings import ModelSettings
from unbatch.scheduling.job import Job
from unbatch.scheduling.scheduler import Scheduler
from unbatch.workers.pool import WorkerPool
from unbatch_client.errors import InvalidArgument, TooLarge, Unavailable, UnbatchError


class Admission:
    def __init__(
        self,
        settings: ModelSettings,
        scheduler: Scheduler,
        running: RunningBatches,
        workers: WorkerPool,
        open_requests: OpenRequests,
        culprits: Culprits,
    ) -> None:
        self.is_open = True
        self._settings = settings
        self._scheduler = scheduler
        self._running = running
        self._workers = workers
        self._open = open_requests
        self._culprits = culprits

    def admit(self, jobs: list[Job], now: float) -> None:
        """Queues each job, or ends it."""
        rows = [job.layout.rows for job in jobs]
        total_rows, nbytes = sum(rows), sum([job.layout.nbytes for job in jobs])
        if all(rows) and self.are_all_welcome(jobs, total_rows, nbytes, now):
            self._open.add(jobs)
            self._scheduler.add(jobs, total_rows, nbytes)
            return
        for job in jobs:
            if self._open.admit(job, self._refusal(job, now)):
                self._scheduler.add_one(job)

    def are_all_welcome(self, jobs: Sequence[Job], rows: int, nbytes: int, now: float) -> bool:
        """A quick test of many together, which spares the usual case a `_refusal` for each."""
        settings, queue = self._settings, self._scheduler.queue
        queued_rows = queue.rows + rows
        return (
            not outage(self._workers, is_open=self.is_open)
            and not settings.max_batch_elements
            and queued_rows <= settings.max_queued_rows
            and queue.nbytes + nbytes <= settings.max_queued_bytes
            and now >= self._culprits.suspects.watch_until
            and (
                self._workers.idle_count > 0
                # They would be in time even if every queued row ran by itself, after one that is running.
                or min([job.deadline for job in jobs])
                >= now + (queued_rows + 1) * self._scheduler.costs.row_s
            )
        )

    def _refusal(self, job: Job, now: float) -> UnbatchError | None:
        """Unavailable if the request could run later or elsewhere, and another error if it shouldn't."""
        settings, scheduler, layout = self._settings, self._scheduler, job.layout
        if error := self._culprits.screen(job, now) or outage(self._workers, is_open=self.is_open):
            return error
        if settings.max_batch_elements and not scheduler.packer.rows_that_fit(
            layout.length, settings.max_rows
        ):
            return TooLarge(
                f"A row has {layout.length} elements, which doesn't fit in a batch of "
                f"max_batch_elements ({settings.max_batch_elements}). Shorten it."
            )
        if no_room := refusal_to_queue(layout, settings, scheduler.queue.rows, scheduler.queue.nbytes):
            return no_room
        if self._workers.idle_count or not layout.rows:
            return None
        finish = scheduler.earliest_finish(job, self._running.earliest_end(job.request.arrived_at))
        return hopeless_error(job) if finish > job.deadline else None


def outage(workers: WorkerPool, *, is_open: bool) -> Unavailable | None:
    if not is_open:
        return Unavailable("The server is shutting down.")
    if workers.is_failing_to_load:
        return Unavailable("The model's worker died and can't be loaded again. The log has the cause.")
    return None


def hopeless_error(job: Job) -> Unavailable:
    allowed_ms = (job.deadline - job.request.arrived_at) * 1e3
    return Unavailable(
        f"The request can't finish within its deadline of {allowed_ms:.6g} ms, because the model is busy. "
        "Retry later, or allow more time."
    )


def needs_reshaping(layout: Layout, settings: ModelSettings) -> bool:
    """Whether a request alone would usually be split or filled."""
    sizes, budget = settings.allowed_batch_sizes, settings.max_batch_elements
    return (
        layout.rows > settings.max_rows
        or bool(sizes and layout.rows not in sizes)
        or bool(budget and layout.rows * layout.length > budget)
    )


def refusal_to_run_whole(
    layout: Layout, settings: ModelSettings, *, is_dependent: bool
) -> UnbatchError | None:
    """Why a request can't run as it is, on a model whose rows may not be split or filled."""
    why = "The model's rows depend on each other" if is_dependent else "The model may mix its rows"
    sizes, budget = settings.allowed_batch_sizes, settings.max_batch_elements
    # The default max_batch_size only paces the scheduler. A stated one may be all that the model can take.
    if layout.rows > settings.max_rows and (sizes or "max_batch_size" in settings.model_fields_set):
        return TooLarge(
            f"{why}, so a request must run whole. This one has {layout.rows} rows, but a batch holds "
            f"{settings.max_rows}. Send fewer rows, or raise max_batch_size."
        )
    if budget and layout.rows * layout.length > budget:
        return TooLarge(
            f"{why}, so a request must run whole. This one has {layout.rows * layout.length} elements, but "
            f"max_batch_elements is {budget}. Send fewer rows, or raise it."
        )
    if is_dependent and sizes and layout.rows not in sizes:
        return InvalidArgument(
            f"{why}, so filler would change the answer. The request has {layout.rows} rows, but must have "
            f"one of allowed_batch_sizes {list(sizes)}."
        )
    return None


def refusal_to_queue(
    layout: Layout, settings: ModelSettings, queued_rows: int, queued_bytes: int
) -> UnbatchError | None:
    """Why a request can't wait behind so much."""
    if queued_rows + layout.rows > settings.max_queued_rows:
        return no_room_error("rows", layout.rows, queued_rows, settings.max_queued_rows)
    if queued_bytes + layout.nbytes > settings.max_queued_bytes:
        return no_room_error("bytes", layout.nbytes, queued_bytes, settings.max_queued_bytes)
    return None


def no_room_error(unit: str, needed: int, queued: int, limit: int) -> UnbatchError:
    if needed > limit:
        return TooLarge(f"The request needs {needed} {unit}, but max_queued_{unit} is {limit}. Split it.")
    return Unavailable(f"The queue is full: {queued} {unit} are waiting, and max_queued_{unit} is {limit}.")
