import pytest

from unbatch.workers.polling import POLL_S, Polling

LOOK_S = 0.00001
BATCH_S = 0.00002


class Worker:
    """It waits for commands on a virtual clock."""

    def __init__(self):
        self.now = self.next_command_at = self.polled_s = 0.0
        self.yield_s = LOOK_S  # how long it is before it has the core again
        self.polling = Polling(self.look, lambda: self.now)

    def look(self):
        if self.now >= self.next_command_at:
            return True
        self.now += self.yield_s
        self.polled_s += self.yield_s
        return False

    def serve(self, gaps_s):
        """The share of the commands that found it awake, and the share of the time that it polled."""
        began_at, self.polled_s, found_awake = self.now, 0.0, 0
        for gap_s in gaps_s:
            self.next_command_at = self.now + gap_s
            self.polling.poll()
            found_awake += self.now >= self.next_command_at
            self.now = max(self.now, self.next_command_at) + BATCH_S
        return found_awake / len(gaps_s), self.polled_s / (self.now - began_at)


def test_a_looping_caller_finds_the_worker_awake():
    awake, _ = Worker().serve([0.0001] * 1000)
    assert awake > 0.99


def test_a_caller_who_pauses_now_and_then_still_does():
    awake, _ = Worker().serve(([0.0001] * 19 + [0.01]) * 100)
    assert awake > 0.94


@pytest.mark.parametrize("gap_s", [2 * POLL_S, 0.01, 1])
def test_commands_that_are_far_apart_cost_little_polling(gap_s):
    _, polling = Worker().serve([gap_s] * 2000)
    assert 0 < polling < 0.01


def test_it_soon_gives_up_when_another_program_takes_the_core_and_later_starts_again():
    worker = Worker()
    worker.serve([0.0001] * 100_000)

    worker.yield_s = 0.003
    worker.serve([0.0001] * 3)
    _, delayed = worker.serve([0.0001] * 20_000)
    assert delayed < 0.01

    worker.yield_s = LOOK_S
    worker.serve([0.0001] * 10_000)
    assert worker.serve([0.0001] * 1000)[0] == 1


def test_a_worker_that_was_suspended_in_a_poll_starts_again_within_seconds():
    worker = Worker()
    worker.serve([0.0001] * 10)
    worker.yield_s = 60
    worker.serve([0.0001])

    worker.yield_s = LOOK_S
    worker.serve([0.0001] * 10_000)
    assert worker.serve([0.0001] * 1000)[0] == 1
