"""Tells the SIGHUP of a closing terminal from one that asks for a reload."""

import asyncio
import signal
from collections.abc import Callable

from unbatch.cli.signals import STARTED_IN_TERMINAL, has_terminal

_BETWEEN_LOOKS_S = 0.25


class Hangups:
    """Handles SIGHUP. Make it before installing the handler, which would hide that nohup started us."""

    def __init__(self, reload: Callable[[], None], stop: Callable[[], None]) -> None:
        self._reload = reload
        self._stop = stop
        self._outlives_terminal = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
        self._is_watching = STARTED_IN_TERMINAL
        self._is_signalled = False

    def on_signal(self) -> None:
        if self._is_watching:
            self._is_signalled = True
        else:
            self._reload()

    async def watch_terminal(self) -> None:
        """Acts on each SIGHUP after a short wait, as it may come just before or after the terminal goes."""
        while self._is_watching:
            was_signalled = self._is_signalled
            await asyncio.sleep(_BETWEEN_LOOKS_S)
            if not has_terminal():
                await asyncio.sleep(_BETWEEN_LOOKS_S)
                self._is_watching = False
                if self._is_signalled and not self._outlives_terminal:
                    self._stop()
            elif was_signalled:
                self._is_signalled = False
                self._reload()
