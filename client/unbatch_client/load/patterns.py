"""The two ways to decide when a request is sent."""

import asyncio
import math
import signal
from time import perf_counter

from unbatch_client.load.arrivals import arrival_times_s
from unbatch_client.load.recorder import Recorder
from unbatch_client.load.results import NOT_SENT, Load
from unbatch_client.load.sender import Sender

# Waking takes tens of microseconds, which would be charged to the server. So the alarm is set this
# much early, and a request that leaves early is timed from when it leaves.
LEAD_S = 0.00015
# Waking also costs more than a send does, so whatever is due this soon is sent at once.
LOOKAHEAD_S = 0.00035
# A generator that is behind must still turn to the replies.
MAX_SENDS_PER_TURN = 64
# How long past the end of a run it may take to send what was due before it.
CATCH_UP_S = 0.1
# Sizes the pool that is opened ahead. More connections are opened as they are needed.
EXPECTED_LATENCY_S = 0.02


class LoopingCallers:
    """Each caller sends its next request when its last one ends, so a slow server gets less load."""

    def __init__(self, concurrency: int, sender: Sender) -> None:
        self.connections = concurrency
        self._sender = sender

    def start(self, duration_s: float) -> None:
        self._sender.on_request_ended = lambda: self._sender.submit(perf_counter())
        for _ in range(self.connections):
            self._sender.submit(perf_counter())

    def stop(self) -> None:
        self._sender.on_request_ended = lambda: None


class OpenArrivals:
    """Requests leave on a plan, whatever the server does.

    It wakes by SIGALRM, since the event loop's timers count whole milliseconds: they would send in
    clumps, which a batching server likes better than it does real traffic.
    """

    def __init__(self, load: Load, seed: int, sender: Sender, recorder: Recorder) -> None:
        assert load.rate is not None
        self.connections = math.ceil(load.rate * EXPECTED_LATENCY_S) + (load.burst_size or 4)
        self._rate = load.rate
        self._sender = sender
        self._recorder = recorder
        self._times_s = arrival_times_s(load, seed)
        self._started_at = self._ends_at = self._next_at = 0.0

    def start(self, duration_s: float) -> None:
        asyncio.get_running_loop().add_signal_handler(signal.SIGALRM, self._send_due)
        self._started_at = perf_counter()
        self._ends_at = self._started_at + duration_s
        self._next_at = self._started_at + next(self._times_s)
        self._send_due()

    def stop(self) -> None:
        self._ends_at = min(self._ends_at, perf_counter())
        while self._next_at < self._ends_at and perf_counter() < self._ends_at + CATCH_UP_S:
            self._send_due()
        if self._next_at < self._ends_at:
            overdue = math.ceil((self._ends_at - self._next_at) * self._rate)
            self._recorder.error(NOT_SENT, "The generator fell behind its plan.", count=overdue)
        self._next_at = math.inf
        # The handler stays until the loop closes: an alarm already on its way would kill the process.
        signal.setitimer(signal.ITIMER_REAL, 0)

    def _send_due(self) -> None:
        for _ in range(MAX_SENDS_PER_TURN):
            if self._next_at >= self._ends_at:
                return
            early_s = self._next_at - perf_counter()
            if early_s > LOOKAHEAD_S:
                signal.setitimer(signal.ITIMER_REAL, early_s - LEAD_S)
                return
            self._recorder.send_lag.add(max(0, -early_s) * 1000)
            self._sender.submit(min(self._next_at, perf_counter()))
            self._next_at = self._started_at + next(self._times_s)
        asyncio.get_running_loop().call_soon(self._send_due)
