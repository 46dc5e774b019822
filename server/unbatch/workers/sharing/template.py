"""The server's handle on a template process."""

import asyncio
import contextlib
import ctypes
import json
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from unbatch.workers.model_worker import ModelWorker
from unbatch.workers.spawn import Child, run_module
from unbatch.workers.threads import worker_environment

_FORK_PATIENCE_S = 3
_REAP_PATIENCE_S = 1
_PR_SET_CHILD_SUBREAPER, _PR_GET_CHILD_SUBREAPER = 36, 37


class Unshareable(Exception):
    """These libraries can't be shared. The message completes "Importing them ..."."""


class Template:
    def __init__(self, threads: int, gpu: str | None) -> None:
        self.users = 0  # its workers, and those that wait to be
        self.is_usable = True
        self.has_forked = False
        self._threads, self._gpu = threads, gpu
        self._turn = asyncio.Lock()
        self._modules: set[str] = set()
        self._socket, far_socket = socket.socketpair()
        self._socket.setblocking(False)
        with far_socket:
            passed, environment = [far_socket.fileno()], worker_environment(threads, gpu)
            self._process = run_module(
                "unbatch.workers.sharing.template_process", passed, environment, passed
            )

    async def fork(self, modules: Sequence[str], own_package: str, import_limit_s: float) -> ModelWorker:
        """A worker that has these modules. Raises OSError if the template is dead, hung or out of date."""
        async with self._turn:
            if not self.is_usable:
                raise OSError("The template has ended.")
            try:
                await self._import(modules, import_limit_s)
                worker = await self._fork(own_package)
                self.has_forked = True
                return worker
            except BaseException:
                self.is_usable = False
                self._process.kill()
                raise

    def close(self) -> None:
        self.is_usable = False
        self._socket.close()
        _end(self._process)

    async def _import(self, modules: Sequence[str], limit_s: float) -> None:
        if missing := [name for name in modules if name not in self._modules]:
            request = b"I%b\n" % json.dumps([missing, sys.path], default=str).encode()
            async with asyncio.timeout(limit_s):
                await asyncio.get_running_loop().sock_sendall(self._socket, request)
                if hazard := await self._reply():
                    raise Unshareable(hazard)
            self._modules.update(missing)

    async def _fork(self, own_package: str) -> ModelWorker:
        near_socket, far_socket = socket.socketpair()
        with near_socket, far_socket, _adopting_orphans():
            socket.send_fds(self._socket, [b"F"], [far_socket.fileno()])
            async with asyncio.timeout(_FORK_PATIENCE_S):
                reply = await self._reply()
            if not reply:
                raise OSError("The template could not fork.")
            os.waitid(os.P_PID, int(reply), os.WEXITED | os.WNOHANG | os.WNOWAIT)  # raises unless it is ours
            child = Child(int(reply), partial(_exit_code, int(reply)))

            def spawn(_: Mapping[str, str], descriptors: Sequence[int], log_level: int) -> Child:
                message = json.dumps([os.getpid(), log_level, own_package]).encode()
                socket.send_fds(near_socket, [message], [1, 2, *descriptors])
                return child

            try:
                return ModelWorker(self._threads, self._gpu, spawn)
            except OSError:
                _end(child)
                raise

    async def _reply(self) -> str:
        line = b""
        while not line.endswith(b"\n"):
            if not (more := await asyncio.get_running_loop().sock_recv(self._socket, 256)):
                raise ConnectionResetError("The template has ended.")
            line += more
        return line.decode().strip()


def _exit_code(pid: int) -> int | None:
    try:
        ended, status = os.waitpid(pid, os.WNOHANG)
    except ChildProcessError:  # this program reaps its children itself
        return 0
    return os.waitstatus_to_exitcode(status) if ended else None


def _end(child: Child) -> None:
    """Blocks, as the event loop may be about to close. A process that holds no model ends in a moment."""
    child.kill()
    child.close()
    give_up_at = time.monotonic() + _REAP_PATIENCE_S
    while child.poll() is None and time.monotonic() < give_up_at:
        time.sleep(0.001)


_adoptions_lock = threading.Lock()
_adoptions: list[int] = []  # under way, each with the setting that it found


@contextlib.contextmanager
def _adopting_orphans() -> Iterator[None]:
    """Meanwhile, a descendant whose parent exits becomes our child, so that we will learn how it ends.

    It is kept brief, or we would have to reap whatever orphans the models leave.
    """
    prctl, setting = ctypes.CDLL(None).prctl, ctypes.c_int()
    with _adoptions_lock:
        prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(setting))
        _adoptions.append(setting.value)
        prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    try:
        yield
    finally:
        with _adoptions_lock:
            prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(_adoptions.pop()))
