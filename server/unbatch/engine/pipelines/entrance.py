"""Where requests wait to enter a pipeline's steps, and the order in which they do.

They wait in lanes, by priority and by roughly how long their timeout and how large they are. The
lanes take turns by the rules of scheduling/turns.py, with rows in place of time. In a lane the oldest
goes first, unless the lane holds more than can be served in time. Then the newest does: someone is
refused either way, and the oldest are the likeliest to be late after their work has been done.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, NamedTuple, cast

from unbatch.engine.admission import hopeless_error, refusal_to_queue
from unbatch.engine.pipelines.pace import Pace
from unbatch.engine.pipelines.parts import Part, Trip
from unbatch.models.request import Layout
from unbatch.models.settings import ModelSettings
from unbatch.models.signature import Signature
from unbatch.scheduling.job import Job
from unbatch.scheduling.patience import Patience
from unbatch.scheduling.turns import Claim, Turns, rank_of
from unbatch_client.errors import Unavailable, UnbatchError

_MARGIN = 1.1  # on the time that a request is expected to take
_OVERLOAD_MARGIN = 1.3
_REPLY_TIME_S = 0.002

_Fail = Callable[[int, UnbatchError], None]


class _LaneName(NamedTuple):
    rank: int
    timeout_class: int | None
    size_class: int  # zero for requests that enter whole


class _Lane(Claim):
    is_part_way = True  # so lanes of one priority simply alternate, whatever their deadlines

    def __init__(self, name: _LaneName) -> None:
        super().__init__(name.rank)
        self.name = name
        self.trips: OrderedDict[int, Any] = OrderedDict()  # oldest first
        self.rows = 0


class Entrance:
    def __init__(self, signature: Signature, settings: ModelSettings, pace: Pace) -> None:
        self.rows = 0
        self.nbytes = 0
        self._signature = signature
        self._pace = pace
        self._settings = settings
        self._lanes: dict[_LaneName, _Lane] = {}  # only those that hold a request
        self._patience = Patience()
        self._turns = Turns()

    def refusal(self, layout: Layout, queued_rows: int, queued_bytes: int) -> UnbatchError | None:
        """Why a new request can't wait here, behind so much."""
        no_room = refusal_to_queue(layout, self._settings, queued_rows, queued_bytes)
        return no_room or self._pace.refusal(layout)

    def enter_at_once(self, trips: list[Trip], now: float) -> list[Part] | None:
        """The usual case: nobody is waiting, and the steps have room and time for all of these."""
        pace, sizes = self._pace, [trip.layout.rows for trip in trips]
        rows = sum(sizes)
        if self.rows or max(sizes) > pace.part_rows or rows > min(pace.wanted_rows, pace.free_rows):
            return None
        is_alone = len(trips) == 1 and pace.is_idle
        if not is_alone and min([trip.deadline for trip in trips]) < self._answered_at(rows, now):
            return None
        pace.on_entry(rows)
        return [Part.take(self._signature, trip, trip.layout.rows) for trip in trips]

    def add(self, trip: Trip) -> None:
        request, rows = trip.request, trip.layout.rows
        timeout_class = None if request.timeout_micros is None else request.timeout_micros.bit_length()
        size_class = rows.bit_length() if rows > self._pace.part_rows else 0
        trip.flow = name = _LaneName(rank_of(request.priority), timeout_class, size_class)
        lane = self._lanes.get(name) or self._lanes.setdefault(name, _Lane(name))
        lane.trips[trip.id] = trip
        lane.rows += rows
        self.rows += rows
        self.nbytes += trip.layout.nbytes

    def remove(self, trip: Trip) -> None:
        """Takes whatever is still waiting of a request out of its lane."""
        lane = self._lanes.get(name := cast(_LaneName, trip.flow))
        if lane and lane.trips.pop(trip.id, None):
            rows = trip.layout.rows - trip.rows_entered
            lane.rows -= rows
            self.rows -= rows
            self.nbytes -= trip.layout.nbytes
            if not lane.trips:
                del self._lanes[name]

    def on_hang_up(self, trip: Job, now: float) -> None:
        if trip.request.timeout_micros is None:
            self._patience.on_hang_up(now - trip.request.arrived_at, now)

    def release(self, now: float, fail: _Fail) -> list[Part]:
        """The parts that enter now. `fail` ends each request that can't be in time, and so removes it."""
        pace = self._pace
        parts: list[Part] = []
        self._refuse_hopeless(now, fail)
        while self._lanes and (wanted := pace.wanted_rows) > 0:
            order = self._turns.in_order(list(self._lanes.values()))
            lane = cast(_Lane, order[0])
            turn_rows = math.ceil(min(wanted, pace.part_rows) if len(self._lanes) > 1 else wanted)
            free_rows, safe_from, entered = pace.free_rows, self._answered_at(turn_rows, now), 0
            for trip in list(islice(self._in_order(lane, now), turn_rows)):
                rows = int(min(trip.layout.rows - trip.rows_entered, pace.part_rows))
                if entered + rows > free_rows and not pace.is_idle:
                    self._end_turn(order, entered)
                    return parts
                if error := self._refusal_to_enter(trip, rows, free_rows - entered, safe_from, now):
                    fail(trip.id, error)
                    continue
                parts.append(self._enter(trip, rows, lane))
                entered += rows
                if entered >= turn_rows or trip.id in lane.trips:
                    break
            self._end_turn(order, entered)
        return parts

    def _enter(self, trip: Trip, rows: int, lane: _Lane) -> Part:
        part = Part.take(self._signature, trip, rows)
        self._pace.on_entry(rows)
        lane.rows -= rows
        self.rows -= rows
        if trip.rows_entered == trip.layout.rows:
            self.remove(trip)
        else:
            lane.trips.move_to_end(trip.id, last=False)  # once it has started, it leads its lane
        return part

    def _end_turn(self, order: list[Claim], rows: int) -> None:
        if rows:  # or else the lane keeps its turn
            self._turns.charge(order[0].rank, rows, order, was_out_of_rank=self._turns.take(order))

    def _in_order(self, lane: _Lane, now: float) -> Iterable[Any]:
        pace, trips = self._pace, lane.trips
        if next(iter(trips.values())).rows_entered:
            return trips.values()
        serving_s, newest = pace.expected_s(1), next(reversed(trips.values()))
        if now + _OVERLOAD_MARGIN * (lane.rows * pace.row_s + serving_s) > newest.deadline:
            return reversed(trips.values())
        if lane.name.timeout_class is None and self._patience.is_known(now):
            return self._patience.order(trips, now, serving_s)
        return trips.values()

    def _refusal_to_enter(
        self, trip: Trip, rows: int, free_rows: int, safe_from: float, now: float
    ) -> Unavailable | None:
        pace = self._pace
        if rows > free_rows and (error := pace.full_queue(rows)):
            return error
        # An idle pipeline always runs something, so that a wrong estimate is corrected.
        if trip.rows_entered or (trip.layout.rows == 1 and trip.deadline >= safe_from) or pace.is_idle:
            return None
        return hopeless_error(trip) if trip.deadline < self._answered_at(trip.layout.rows, now) else None

    def _refuse_hopeless(self, now: float, fail: _Fail) -> None:
        if outage := self._pace.outage():
            for id in [id for lane in self._lanes.values() for id in lane.trips]:
                fail(id, outage)
        if not self._lanes or self._pace.is_idle:
            return
        soonest = self._answered_at(1, now)
        for lane in list(self._lanes.values()):
            while lane.trips and (oldest := next(iter(lane.trips.values()))).deadline < soonest:
                fail(oldest.id, hopeless_error(oldest))

    def _answered_at(self, rows: int, now: float) -> float:
        return now + _MARGIN * self._pace.expected_s(rows) + _REPLY_TIME_S
