"""A pipeline that is being served: its entrance, its open requests and its steps, wired together.

A request waits at the entrance until the slowest step can take it, and then flows through the
steps. Its ending is counted and told in the same way as a model's.
"""

from collections.abc import Mapping, Sequence

from unbatch.core.timing import Clock
from unbatch.engine.door import Sink
from unbatch.engine.pipelines.entrance import Entrance
from unbatch.engine.pipelines.flow import Flow
from unbatch.engine.pipelines.pace import Pace
from unbatch.engine.pipelines.parts import Trip
from unbatch.engine.served import ServedModel, Status, until
from unbatch.engine.stats import Stats
from unbatch.models.errors import LoadError
from unbatch.models.request import Request
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.models.wiring import PipelineSignature
from unbatch_client.errors import Unavailable


class ServedPipeline:
    """A pipeline's Door, together with what the repository and the describing routes need of it."""

    is_served = True  # it is never a step

    def __init__(
        self,
        target: str | bytes,
        signature: PipelineSignature,
        settings: ModelSettings,
        stats: Stats,
        models: Mapping[str, ServedModel],
        clock: Clock,
    ) -> None:
        """`models` holds its steps, by name. Others may use them too, so it never stops them."""
        self.target = target
        self.signature: Signature = signature
        self.settings = settings
        self.stats = stats
        self.count_refusal = stats.count_error
        self.steps = [models[step.signature.name] for step in signature.steps]
        for step, model in zip(signature.steps, self.steps, strict=True):
            if not model.signature.is_interchangeable_with(step.signature):
                raise LoadError(
                    f"Pipeline {signature.name!r} has a step {step.signature.name!r}, but the model that is "
                    "loaded under that name has another signature."
                )
        self._clock = clock
        self._pace = Pace(signature, self.steps)
        self._entrance = Entrance(signature, settings, self._pace)
        self._flow = Flow(signature, settings, stats, clock, self._pace, self._entrance)
        self._is_open = True
        self._successor: ServedPipeline | None = None

    @property
    def is_ready(self) -> bool:
        return self._is_open and all(step.is_ready for step in self.steps)

    @property
    def status(self) -> Status:
        """What the pipeline is doing now. Its queue is the entrance, and its steps report their own workers.

        It is unbatched while any step is, so that nobody packs or splits rows that the step may mix.
        """
        reasons = {step.signature.name: step.status.unbatched_reason for step in self.steps}
        reason = next((f"Step {name!r}: {why}" for name, why in reasons.items() if why), None)
        return Status(self._entrance.rows, self._entrance.nbytes, 0, 0.0, reason, False)

    @property
    def step_row_s(self) -> list[float]:
        return self._pace.step_row_s

    def submit_many(self, requests: Sequence[Request], sink: Sink) -> None:
        default_micros, trips = self.settings.timeout_micros, []
        for request in requests:
            trips.append(Trip(request, request.id, request.layout, request.deadline(default_micros), sink))
        self._admit(trips)

    def started_at(self, id: int) -> float:
        """When a step first saw any of an open request. Zero if none has yet."""
        trip = self._flow.open.jobs.get(id)
        if not isinstance(trip, Trip):
            return self._successor.started_at(id) if self._successor else 0.0
        starts = (self.steps[at].started_at(call) for part in trip.parts for call, at in part.calls.items())
        return trip.started_at or min(filter(None, starts), default=0.0)

    def withdraw(self, id: int) -> None:
        if job := self._flow.open.withdraw(id):
            self._entrance.on_hang_up(job, self._clock.now())
        elif self._successor:
            self._successor.withdraw(id)

    def hand_over(self, successor: object) -> None:
        """Starts the open requests again on the next version, when a step of this one has no worker left."""
        open_ids = list(self._flow.open.jobs)
        if isinstance(successor, ServedPipeline) and successor.signature.is_interchangeable_with(
            self.signature
        ):
            self._successor = successor
            successor._admit([self._flow.take_back(id) for id in open_ids])
            return
        for id in open_ids:
            self._flow.open.fail(id, Unavailable("The pipeline was replaced by one with another signature."))

    async def drain(self) -> None:
        """Refuses new requests, and returns when the accepted ones have ended."""
        self._is_open = False
        await until(lambda: not self._flow.open.jobs)

    async def stop(self) -> None:
        """Fails whatever is still open."""
        self._is_open = False
        self._flow.open.close()

    def _admit(self, trips: list[Trip]) -> None:
        entrance, open_requests, now = self._entrance, self._flow.open, self._clock.now()
        self._pace.update(now)
        outage = self._pace.outage() if self._is_open else Unavailable("The server is shutting down.")
        rows, nbytes, welcome = entrance.rows, entrance.nbytes, []
        for trip in trips:
            if (error := outage or entrance.refusal(trip.layout, rows, nbytes)) or not trip.layout.rows:
                open_requests.admit(trip, error)  # which ends it
            else:
                rows, nbytes = rows + trip.layout.rows, nbytes + trip.layout.nbytes
                welcome.append(trip)
        if welcome:
            self._flow.add(welcome, now)
