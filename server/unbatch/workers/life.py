"""A worker process, from its start to its exit, whether it was started afresh or forked."""

import contextlib
import ctypes
import faulthandler
import os
import signal
import socket
import sys

from unbatch.workers.breakpoints import TerminalInput
from unbatch.workers.channel import SLOTS, Channel
from unbatch.workers.host import Host
from unbatch.workers.own_logging import join_log
from unbatch.workers.own_metrics import MetricsOffer
from unbatch.workers.side_channel import WorkerEnd

_PR_SET_PDEATHSIG = 1


def run_worker(server_pid: int, log_level: int, descriptors: list[int]) -> None:
    side_socket, *channel_descriptors = descriptors
    signal_socket, offers, *files = channel_descriptors
    del sys.argv[1:]  # a model's file may parse its own arguments
    if sys.platform == "linux":
        # A worker stuck in its model would never notice that the server had been killed.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != server_pid:
        return
    faulthandler.enable()

    # The server takes the socket's closing for our death. So it must stay open while Python shuts
    # down, which the copy sees to, and no child of the model may hold it.
    channel = Channel(socket.socket(fileno=os.dup(signal_socket)), [offers], files[SLOTS:], files[:SLOTS])
    for descriptor in channel_descriptors:
        os.set_inheritable(descriptor, False)

    def close_channel() -> None:
        if channel.signal_socket.fileno() != -1:  # or this is a child's child
            channel.close()
            for descriptor in channel_descriptors:
                os.close(descriptor)

    server = WorkerEnd(side_socket)
    if log_level:
        join_log(server, log_level)
    sys.meta_path.insert(0, offer := MetricsOffer(server))
    if "prometheus_client" in sys.modules:  # a forked worker has its libraries already
        offer.find_spec("prometheus_client")
    TerminalInput(server).install()

    host = Host(channel)
    os.register_at_fork(before=host.protect_inputs, after_in_child=close_channel)
    with contextlib.suppress(EOFError, ConnectionError):
        host.serve()
