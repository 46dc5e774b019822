"""A worker process: python -m unbatch.workers SERVER_PID BELL INCOMING OUTGOING."""

import contextlib
import ctypes
import faulthandler
import os
import signal
import socket
import sys

from unbatch.workers.channel import Channel
from unbatch.workers.host import Host

_PR_SET_PDEATHSIG = 1


def main() -> None:
    server_pid, bell, incoming, outgoing = map(int, sys.argv[1:])
    del sys.argv[1:]  # a model's file may parse its own arguments
    if sys.platform == "linux":
        # A worker stuck in its model would never notice that the server had been killed.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != server_pid:
        return
    faulthandler.enable()

    # The server takes the bell's closing for our death. So it must stay open while Python shuts
    # down, which the copy sees to, and no child of the model may hold it.
    channel = Channel(socket.socket(fileno=os.dup(bell)), outgoing, incoming)
    for descriptor in (bell, incoming, outgoing):
        os.set_inheritable(descriptor, False)

    def close_bell() -> None:
        if channel.bell.fileno() != -1:
            channel.bell.close()
            os.close(bell)

    os.register_at_fork(after_in_child=close_bell)
    with contextlib.suppress(EOFError, BrokenPipeError):
        Host(channel).serve()


main()
