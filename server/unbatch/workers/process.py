"""The server's handle on one worker process."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, TypeAlias

from unbatch.core.timing import Alarm
from unbatch.workers.channel import Channel, create_file
from unbatch.workers.messages import Cause, Command, Failure
from unbatch.workers.threads import worker_environment
from unbatch_client.wire.datatypes import Array

# Copying more than this would hold up other requests, so a thread does it.
THREAD_COPY_BYTES = 2**23
_EXIT_GRACE_S = 2
_KEEP_SPARE_MEMORY_S = 10
_BETWEEN_RELEASES_S = 0.02

OnReply: TypeAlias = Callable[[Any, dict[str, Array]], None]


class WorkerProcess:
    """Carries out one command at a time. Every command ends in exactly one reply, if only a Failure."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.batches_run = 0
        self.on_exit: Callable[[Failure], None] | None = None
        self._loop = asyncio.get_running_loop()
        self._on_reply: OnReply | None = None
        self._end: Failure | None = None
        self._closed = asyncio.Event()
        self._release_alarm = Alarm(self._release_spare_memory)
        self._must_release = False
        self._earlier_memory_kills = _kernel_memory_kills()

        bell, far_bell = socket.socketpair()
        to_worker, from_worker = create_file(), create_file()
        self._channel = Channel(bell, to_worker, from_worker)
        descriptors = (far_bell.fileno(), to_worker, from_worker)
        with far_bell:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "unbatch.workers", *map(str, (os.getpid(), *descriptors))],
                pass_fds=descriptors,
                env=worker_environment(threads),
                stdin=subprocess.DEVNULL,
                process_group=0,  # Ctrl-C must reach only the server, which then drains
            )
        self._loop.add_reader(bell.fileno(), self._on_bell)

    @property
    def is_alive(self) -> bool:
        return self._end is None

    def send(self, write: Callable[[Channel], Command], nbytes: int, on_reply: OnReply) -> None:
        """`write` lays out about `nbytes` and returns the command. `on_reply` owns what it is given."""
        self._on_reply = on_reply
        if self._closed.is_set():
            self._loop.call_soon(self._reply, self._end, {})
        elif nbytes > THREAD_COPY_BYTES:
            self._in_thread(self._after_write, self._write, write)
        elif failure := self._write(write):
            self._loop.call_soon(self._reply, failure, {})

    async def ask(self, command: Command, nbytes: int = 0) -> Any:
        reply, _ = await self.exchange(lambda _: command, nbytes)
        return reply

    async def exchange(
        self, write: Callable[[Channel], Command], nbytes: int
    ) -> tuple[Any, dict[str, Array]]:
        """`send`, for a coroutine."""
        future: asyncio.Future[tuple[Any, dict[str, Array]]] = self._loop.create_future()
        self.send(write, nbytes, lambda *reply: None if future.done() else future.set_result(reply))
        return await future

    def kill(self, reason: str) -> None:
        """The command in progress, if any, fails with `reason`."""
        self._end = self._end or Failure(Cause.CRASHED, reason)
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)  # the group: the model's children too

    async def stop(self) -> None:
        """Lets an idle worker exit by itself, so that its model can clean up, and kills a busy one."""
        self.on_exit = None
        self._end = self._end or Failure(Cause.CRASHED, "The worker was stopped.")
        try:
            if not self._on_reply:
                with contextlib.suppress(OSError, TimeoutError):
                    self._channel.bell.shutdown(socket.SHUT_WR)
                    await asyncio.wait_for(self._closed.wait(), _EXIT_GRACE_S)
        finally:
            self.kill("The worker was stopped.")
        await self._closed.wait()

    def _write(self, write: Callable[[Channel], Command]) -> Failure | None:
        try:
            self._channel.send(write(self._channel))
        except ConnectionError:
            pass  # the worker has died, which _on_bell is about to see
        except Exception as error:
            self._channel.discard()
            cause = Cause.OUT_OF_MEMORY if isinstance(error, MemoryError | OSError) else Cause.RAISED
            return Failure(cause, f"Sending to the worker failed: {error!r}")
        return None

    def _after_write(self, failure: Failure | None) -> None:
        if failure:
            self._reply(failure, {})

    def _read(self, start: int, end: int) -> tuple[Any, dict[str, Array]]:
        try:
            reply, views = self._channel.read(start, end)
            # The next batch overwrites the shared memory.
            return reply, {name: view.copy() for name, view in views.items()}
        except Exception as error:
            cause = Cause.OUT_OF_MEMORY if isinstance(error, MemoryError) else Cause.RAISED
            return Failure(cause, f"Reading from the worker failed: {error!r}"), {}

    def _in_thread(self, then: Callable[[Any], None], work: Callable[..., Any], *arguments: Any) -> None:
        """The bell is ignored meanwhile, so that the channel can't be closed under the thread."""
        self._loop.remove_reader(self._channel.bell.fileno())
        self._release_alarm.set(time.monotonic() + _KEEP_SPARE_MEMORY_S)

        def finish(done: asyncio.Future[Any]) -> None:
            self._loop.add_reader(self._channel.bell.fileno(), self._on_bell)
            then(done.result())

        self._loop.run_in_executor(None, work, *arguments).add_done_callback(finish)

    def _on_bell(self) -> None:
        try:
            start, end = self._channel.wait()
        except EOFError:
            self._on_death()
            return
        if end > THREAD_COPY_BYTES:
            self._in_thread(lambda reply: self._reply(*reply), self._read, start, end)
        else:
            self._reply(*self._read(start, end))

    def _reply(self, reply: Any, tensors: dict[str, Array]) -> None:
        if type(reply) is Failure and reply.lost_worker:
            self.kill(reply.message)
        on_reply, self._on_reply = self._on_reply, None
        if self._must_release:
            self._release_spare_memory()
        if on_reply:
            on_reply(reply, tensors)

    def _release_spare_memory(self) -> None:
        self._must_release = self._on_reply is not None  # if busy, _reply tries again
        if not self._must_release and self._channel.release_spare_memory():
            self._release_alarm.set(time.monotonic() + _BETWEEN_RELEASES_S)

    def _on_death(self) -> None:
        self._release_alarm.close()
        self._loop.remove_reader(self._channel.bell.fileno())
        self._channel.close()
        self._closed.set()
        known_end = self._end
        self.kill("")
        code = self._process.wait()
        self._end = known_end or self._describe_exit(code)
        if self.on_exit:
            self.on_exit(self._end)
        self._reply(self._end, {})

    def _describe_exit(self, code: int) -> Failure:
        if code >= 0:
            return Failure(Cause.CRASHED, f"The worker exited with code {code}.")
        if code == -signal.SIGKILL and _kernel_memory_kills() > self._earlier_memory_kills:
            return Failure(Cause.KILLED_FOR_MEMORY, "The worker was killed when memory ran out.")
        return Failure(Cause.CRASHED, f"The worker was ended by signal {-code} ({signal.strsignal(-code)}).")


def _kernel_memory_kills() -> int:
    with contextlib.suppress(OSError), open("/proc/vmstat") as counters:
        return sum(int(line.split()[1]) for line in counters if line.startswith("oom_kill "))
    return 0
