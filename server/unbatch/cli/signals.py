"""Signals that come while `unbatch serve` has no event loop: in its first and last moments."""

import errno
import os
import signal

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def hold_signals() -> None:
    """Makes them wait for `release_signals`, instead of killing a server that has no handlers yet."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)


def release_signals() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)


def ignore_signals() -> None:
    """Ignores them from now on, as the server is exiting anyway."""
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError as error:
        return error.errno in (errno.EMFILE, errno.ENFILE)  # which say nothing about it
    return True


STARTED_IN_TERMINAL = has_terminal()  # by the time a held SIGHUP is handled, it may have gone
