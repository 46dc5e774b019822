import pytest

from unbatch.api.grpc import intake as module
from unbatch.api.http.site import Site
from unbatch.api.settings import ServerSettings


class Sender:
    state = "waiting"

    def receive(self):
        self.state = "arriving"

    def refuse(self, error):
        self.state = error.status

    def cut_off(self, text):
        self.state = "cut off"


@pytest.fixture
async def intake(monkeypatch):
    """It has room for two of the largest messages."""
    monkeypatch.setattr(module, "_resident_bytes", lambda: 0)
    intake = module.Intake(Site(ServerSettings(max_body_bytes=100, max_buffered_bytes=200)))
    intake.check()
    return intake


def join(intake, count):
    senders = [Sender() for _ in range(count)]
    for sender in senders:
        intake.join(sender)
    return senders


def test_calls_take_turns_and_slow_ones_hold_nobody_up(intake):
    senders = join(intake, 5)
    intake.leave(senders[0])
    assert [each.state for each in senders[1:]] == ["arriving", "arriving", "waiting", "waiting"]

    intake.check()
    assert {each.state for each in senders} == {"arriving"}


def test_once_the_process_has_grown_only_what_is_sure_to_fit_goes_on(intake, monkeypatch):
    senders = join(intake, 7)
    intake.check()
    intake.check()
    monkeypatch.setattr(module, "_resident_bytes", lambda: 201)
    intake.check()

    states = [each.state for each in senders]
    assert (states[:4].count(503), states[4:]) == (2, ["arriving", "arriving", "waiting"])


def test_a_long_line_of_calls_that_send_nothing_blocks_neither_the_newest_nor_the_oldest(intake):
    senders = join(intake, 100)
    intake.check()

    assert [at for at, each in enumerate(senders) if each.state == "arriving"] == [0, 1, 2, 99]


def test_streams_are_cut_off_while_the_process_keeps_growing_and_those_with_small_messages_last(
    intake, monkeypatch
):
    streams = [Sender() for _ in range(8)]
    for at, stream in enumerate(streams):
        stream.sends_small_messages = at >= 3
    intake.listeners.update(streams)

    def cut_off_at(resident_bytes):
        monkeypatch.setattr(module, "_resident_bytes", lambda: resident_bytes)
        intake.check()
        return [at for at, stream in enumerate(streams) if stream.state == "cut off"]

    assert cut_off_at(400) == []
    assert cut_off_at(2**30) == cut_off_at(2**30) == [0, 1, 2]
    assert len(cut_off_at(2**30 + 2**24)) == 3
    assert len(cut_off_at(2**30 + 2**24 + 1)) == 6
