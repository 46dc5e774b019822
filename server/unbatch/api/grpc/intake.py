"""Bounds the memory of messages that are still arriving.

grpcio shows a message only once it is whole, and not even its size before that. So each that we ask for
is taken to be as large as a message may be, and calls wait their turn. A small one has arrived already,
and takes no time. A slow one gives up its turn, unless the process has grown by max_buffered_bytes.

A long line may be made of calls that send nothing, each of which wastes a tenth of a second. So then every
other turn goes to the newest call, and a health probe needn't wait behind them all.

A stream may be silent for hours, so it takes no turn. If the process goes on growing, streams are cut off.
"""

import contextlib
import mmap
from collections import OrderedDict, deque
from pathlib import Path
from typing import Protocol

from unbatch.api.http.site import Site
from unbatch_client.errors import Unavailable, UnbatchError

_SIZES_KEPT = 600  # a minute's
_LONG_LINE_PER_TURN = 4
_NOTABLE_BYTES = 2**24  # of further growth


class Sender(Protocol):
    def receive(self) -> None: ...

    def refuse(self, error: UnbatchError) -> None: ...


class Listener(Protocol):
    """A stream that has asked for its next message."""

    sends_small_messages: bool

    def cut_off(self, text: str) -> None: ...


class Intake:
    def __init__(self, site: Site) -> None:
        self.listeners: set[Listener] = set()
        self._limit_bytes = site.settings.max_buffered_bytes
        self._turns = max(self._limit_bytes // site.budget.max_body_bytes, 2)
        self._waiting: OrderedDict[Sender, None] = OrderedDict()
        self._favours_newest = False
        self._in_turn: set[Sender] = set()
        self._slow: set[Sender] = set()
        self._size_at_cut = 0  # when streams were last cut off
        self._sizes: deque[int] = deque(maxlen=_SIZES_KEPT)

    def join(self, sender: Sender) -> None:
        self._waiting[sender] = None
        self._give_turns()

    def leave(self, sender: Sender) -> None:
        """Ends a call's turn, because its message has arrived or never will."""
        self._waiting.pop(sender, None)
        self._in_turn.discard(sender)
        self._slow.discard(sender)
        self._give_turns()

    def check(self) -> None:
        """Frees the turns of slow calls, or refuses some if memory is short. Call it ten times a second."""
        self._sizes.append(_resident_bytes())
        growth_bytes = self._sizes[-1] - min(self._sizes)
        if growth_bytes <= self._limit_bytes:
            self._size_at_cut = 0
            self._slow |= self._in_turn
            self._in_turn.clear()
            self._give_turns()
            return
        reason = f"The server is holding max_buffered_bytes ({self._limit_bytes}) already."
        while len(self._slow) > self._turns:
            self._slow.pop().refuse(Unavailable(reason))
        if growth_bytes > 2 * self._limit_bytes and self._sizes[-1] > self._size_at_cut + _NOTABLE_BYTES:
            self._size_at_cut = self._sizes[-1]
            self._cut_off_streams(reason)

    def _cut_off_streams(self, reason: str) -> None:
        """Those that have shown their messages to be small go only once there are no others."""
        suspects = [each for each in self.listeners if not each.sends_small_messages]
        for listener in suspects or list(self.listeners)[self._turns :]:
            self.listeners.remove(listener)
            listener.cut_off(reason)

    def _give_turns(self) -> None:
        while self._waiting and len(self._in_turn) < self._turns:
            is_long = len(self._waiting) > _LONG_LINE_PER_TURN * self._turns
            self._favours_newest = is_long and not self._favours_newest
            sender, _ = self._waiting.popitem(last=self._favours_newest)
            self._in_turn.add(sender)
            sender.receive()


def _resident_bytes() -> int:
    with contextlib.suppress(OSError):  # only Linux has it
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
    return 0
