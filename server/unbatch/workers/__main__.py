"""A worker process: python -m unbatch.workers SERVER_PID SIGNAL_SOCKET INCOMING OUTGOING."""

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
    server_pid, signal_socket, incoming, outgoing = map(int, sys.argv[1:])
    del sys.argv[1:]  # a model's file may parse its own arguments
    if sys.platform == "linux":
        # A worker stuck in its model would never notice that the server had been killed.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != server_pid:
        return
    faulthandler.enable()

    # The server takes the socket's closing for our death. So it must stay open while Python shuts
    # down, which the copy sees to, and no child of the model may hold it.
    channel = Channel(socket.socket(fileno=os.dup(signal_socket)), outgoing, incoming)
    for descriptor in (signal_socket, incoming, outgoing):
        os.set_inheritable(descriptor, False)

    def close_channel() -> None:
        if channel.signal_socket.fileno() != -1:  # or this is a child's child
            channel.close()
            for descriptor in (signal_socket, incoming, outgoing):
                os.close(descriptor)

    host = Host(channel)
    os.register_at_fork(before=host.protect_inputs, after_in_child=close_channel)
    with contextlib.suppress(EOFError, ConnectionError):
        host.serve()


main()
