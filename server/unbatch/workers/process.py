"""The server's handle on one worker process."""

import asyncio
import contextlib
import logging
import os
import signal
import socket
import time
from collections.abc import Callable
from typing import Any, TypeAlias

from unbatch.core.timing import Alarm
from unbatch.workers.channel import SLOTS, Channel, Place
from unbatch.workers.messages import Cause, Command, Failure, Ran
from unbatch.workers.shared_file import create_file
from unbatch.workers.side_channel import ServerEnd
from unbatch.workers.spawn import Spawn, spawn_afresh
from unbatch.workers.threads import worker_environment
from unbatch_client.wire.datatypes import Array

MODELS_LOG = logging.getLogger("unbatch.models")  # what a model logs goes to its child of this

# Copying more than this would hold up other requests, so a thread does it.
THREAD_COPY_BYTES = 2**23
_EXIT_GRACE_S = 2
_REAP_PATIENCE_S = 5  # a process inside a driver's call can outlive SIGKILL for good
_BETWEEN_REAPS_S = 0.002
_KEEP_SPARE_MEMORY_S = 10
_BETWEEN_RELEASES_S = 0.02
_NOTICE_S = 0.0003  # about how long it takes to hear of a reply, choose a batch, and wake the worker

Write: TypeAlias = Callable[[Channel], Command]
OnReply: TypeAlias = Callable[[Any, dict[str, Array]], None]
OnPause: TypeAlias = Callable[["WorkerProcess", float], None]  # it has spent more seconds in a debugger


class WorkerProcess:
    """Carries out one command at a time. Every command ends in exactly one reply, if only a Failure."""

    def __init__(self, threads: int, gpu: str | None = None, spawn: Spawn = spawn_afresh) -> None:
        """Raises OSError if the process can't be started. `gpu`, if given, is the only one that it sees."""
        self.threads = threads
        self.batches_run = 0
        self.started_at = time.monotonic()
        self.went_on = False  # whether it followed its last reply with the command from send_next
        self.on_exit: Callable[[], None] | None = None
        self.on_pause: OnPause = lambda worker, paused_s: None
        self._loop = asyncio.get_running_loop()
        self._on_reply: OnReply | None = None
        self._next_on_reply: OnReply | None = None
        self._next_place: Place | None = None  # once that command is on offer
        self._running_place: Place | None = None  # of a command that the worker has been told of
        self.is_copying = False  # in a thread, and no reply is read meanwhile
        self._write_s = 0.0  # of the last command
        self._reply_bytes = 0
        self._end: Failure | None = None
        self._is_connected = True
        self._has_ended = asyncio.Event()
        self._release_alarm = Alarm(self._release_spare_memory)
        self._must_release = False
        self._earlier_memory_kills = _kernel_memory_kills()

        with contextlib.ExitStack() as descriptors:
            self._start(spawn, worker_environment(threads, gpu), descriptors)
            self._loop.add_reader(self._channel.signal_socket.fileno(), self._on_signal)
            self._descriptors = descriptors.pop_all()

    def _start(self, spawn: Spawn, environment: dict[str, str], descriptors: contextlib.ExitStack) -> None:
        def owned(descriptor: int) -> int:
            descriptors.callback(os.close, descriptor)
            return descriptor

        to_worker, from_worker = ([owned(create_file()) for _ in range(SLOTS)] for _ in range(2))
        offers = [owned(end) for end in os.pipe()]
        os.set_blocking(offers[0], False)
        side_socket, far_side_socket = map(descriptors.enter_context, socket.socketpair())
        self.side_channel = ServerEnd(side_socket, self._loop)
        descriptors.callback(self.side_channel.close)
        near_socket, far_socket = socket.socketpair()
        self._channel = Channel(near_socket, offers, to_worker, from_worker)
        descriptors.callback(self._channel.close)
        passed = (far_side_socket.fileno(), far_socket.fileno(), offers[0], *to_worker, *from_worker)
        # If this program has set up no logging, the model's own is left as it is.
        log_level = max(1, MODELS_LOG.getEffectiveLevel()) if MODELS_LOG.hasHandlers() else 0
        with far_socket, far_side_socket:
            self._process = spawn(environment, passed, log_level)
        descriptors.callback(self._process.close)
        self.pid = self._process.pid

    @property
    def is_alive(self) -> bool:
        return self._end is None

    @property
    def is_busy(self) -> bool:
        return self._on_reply is not None

    @property
    def can_send_next(self) -> bool:
        return bool(self.is_alive and self._running_place and not (self._next_on_reply or self.is_copying))

    def handover_s(self, growth: float) -> float:
        """Its idle time without `send_next`, before a command so many times as large as the last."""
        return _NOTICE_S + growth * self._write_s

    def send(self, write: Write, nbytes: int, on_reply: OnReply) -> None:
        """`write` lays out about `nbytes` and returns the command. `on_reply` owns what it is given."""
        self._on_reply = on_reply
        if not self._is_connected:
            if self._has_ended.is_set():  # or else _reap replies
                self._loop.call_soon(self._reply, self._end, {})
        elif nbytes > THREAD_COPY_BYTES:
            self._in_thread(self._after_write, self._write, write, 0, self._signal)
        elif failure := self._write(write, 0, self._signal):
            self._loop.call_soon(self._reply, failure, {})

    def send_next(self, write: Write, nbytes: int, on_reply: OnReply) -> None:
        """Like `send`, while a batch runs. It is dropped unless that succeeds, as `went_on` then tells."""
        assert self._running_place
        self._next_on_reply, other_slot = on_reply, 1 - self._running_place[-1]
        if nbytes > THREAD_COPY_BYTES:
            self._in_thread(lambda _: None, self._write, write, other_slot, self._offer)
        else:
            self._write(write, other_slot, self._offer)

    def take_back_next(self) -> bool:
        """Drops the command from `send_next`, and says so, unless it has begun or is still being laid out."""
        if self.is_copying or (self._next_place and self._is_connected and not self._channel.claim()):
            return False
        self._next_on_reply = self._next_place = None
        return True

    async def ask(self, command: Command, nbytes: int = 0) -> Any:
        reply, _ = await self.exchange(lambda _: command, nbytes)
        return reply

    async def exchange(self, write: Write, nbytes: int) -> tuple[Any, dict[str, Array]]:
        """`send`, for a coroutine."""
        future: asyncio.Future[tuple[Any, dict[str, Array]]] = self._loop.create_future()
        self.send(write, nbytes, lambda *reply: None if future.done() else future.set_result(reply))
        return await future

    def kill(self, reason: str) -> None:
        """The command in progress, if any, fails with `reason`."""
        self._end = self._end or Failure(Cause.CRASHED, reason)
        self._process.kill()

    async def stop(self) -> None:
        """Lets an idle worker exit by itself, so that its model can clean up, and kills a busy one."""
        self.on_exit = None
        self._end = self._end or Failure(Cause.CRASHED, "The worker was stopped.")
        try:
            if not self.is_busy:
                with contextlib.suppress(OSError, TimeoutError):
                    self._channel.signal_socket.shutdown(socket.SHUT_WR)
                    async with asyncio.timeout(_EXIT_GRACE_S):
                        await self.wait()
        finally:
            self.kill("The worker was stopped.")
        await self.wait()

    async def wait(self) -> Failure:
        """Why the process ended, once it has."""
        await self._has_ended.wait()
        assert self._end
        return self._end

    def _write(self, write: Write, slot: int, announce: Callable[[Place], None]) -> Failure | None:
        channel, began_at = self._channel, time.monotonic()
        channel.slot = slot
        try:
            place = channel.write(write(channel))
            self._write_s = time.monotonic() - began_at
            announce(place)
        except ConnectionError:
            pass  # the worker has died, which _on_signal is about to see
        except Exception as error:
            channel.discard()
            cause = Cause.OUT_OF_MEMORY if isinstance(error, MemoryError | OSError) else Cause.RAISED
            return Failure(cause, f"Sending to the worker failed: {error!r}")
        return None

    def _signal(self, place: Place) -> None:
        self._channel.signal(place)
        self._running_place = place

    def _offer(self, place: Place) -> None:
        self._channel.offer(place)
        self._next_place = place

    def _go_on(self, has_run: bool) -> bool:
        """The running command has ended. Returns whether the one from `send_next` takes its place."""
        place, on_reply = self._next_place, self._next_on_reply
        self._next_on_reply = self._next_place = None
        if not (place and self._is_connected):
            return False
        if self._channel.claim():  # the worker didn't want it, or had looked before it was there
            if not (has_run and self.is_alive):
                return False
            with contextlib.suppress(ConnectionError):
                self._channel.signal(place)
        self._on_reply, self._running_place = on_reply, place
        return True

    def _after_write(self, failure: Failure | None) -> None:
        if failure:
            self._reply(failure, {})

    def _read(self, place: Place) -> tuple[Any, dict[str, Array]]:
        try:
            reply, views = self._channel.read(place)
            # The next batch overwrites the shared memory.
            return reply, {name: view.copy() for name, view in views.items()}
        except Exception as error:
            cause = Cause.OUT_OF_MEMORY if isinstance(error, MemoryError) else Cause.RAISED
            return Failure(cause, f"Reading from the worker failed: {error!r}"), {}

    def _in_thread(self, then: Callable[[Any], None], work: Callable[..., Any], *arguments: Any) -> None:
        """The socket is ignored meanwhile, so that the channel can't be closed under the thread."""
        self._loop.remove_reader(self._channel.signal_socket.fileno())
        self._release_alarm.set(time.monotonic() + _KEEP_SPARE_MEMORY_S)
        self.is_copying = True

        def finish(done: asyncio.Future[Any]) -> None:
            self.is_copying = False
            self._loop.add_reader(self._channel.signal_socket.fileno(), self._on_signal)
            then(done.result())

        self._loop.run_in_executor(None, work, *arguments).add_done_callback(finish)

    def _on_signal(self) -> None:
        try:
            place = self._channel.wait()
        except EOFError:
            self._on_death()
            return
        self._reply_bytes = place[1]
        if self._reply_bytes > THREAD_COPY_BYTES:
            self._in_thread(lambda reply: self._reply(*reply), self._read, place)
        else:
            self._reply(*self._read(place))

    def _reply(self, reply: Any, tensors: dict[str, Array]) -> None:
        on_reply, self._on_reply, self._running_place = self._on_reply, None, None
        self.went_on = self._next_on_reply is not None and self._go_on(has_run=type(reply) is Ran)
        if self._must_release:
            self._release_spare_memory()
        if type(reply) is Failure:
            self._on_failure(reply, on_reply)
        elif on_reply:
            on_reply(reply, tensors)

    def _on_failure(self, failure: Failure, on_reply: OnReply | None) -> None:
        if failure.lost_worker:
            self.kill(failure.message)
        if on_reply:
            on_reply(failure, {})

    def _release_spare_memory(self) -> None:
        self._must_release = self.is_busy  # if busy, _reply tries again
        if not self._must_release and self._channel.release_spare_memory():
            self._release_alarm.set(time.monotonic() + _BETWEEN_RELEASES_S)

    def _on_death(self) -> None:
        self._is_connected = False
        self._release_alarm.close()
        self._loop.remove_reader(self._channel.signal_socket.fileno())
        is_explained = self._end is not None
        self.kill("The worker stopped answering.")
        self._descriptors.close()
        if self.on_exit:
            self.on_exit()
        self._reap(is_explained, give_up_at=time.monotonic() + _REAP_PATIENCE_S)

    def _reap(self, is_explained: bool, give_up_at: float) -> None:
        """Polls, because a process may take seconds to give back its memory."""
        code = self._process.poll()
        if code is None and time.monotonic() < give_up_at:
            self._loop.call_later(_BETWEEN_REAPS_S, self._reap, is_explained, give_up_at)
            return
        if code is not None and not is_explained:
            self._end = self._describe_exit(code)
        self._has_ended.set()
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
