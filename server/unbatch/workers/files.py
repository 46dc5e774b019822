"""The files that a worker loads its model from, and noticing that a replacement found others.

Python's own reads are seen as they happen. Those of native code can't be, so `native_files` works
them out afterwards. Modules are left to `modules`.
"""

import contextlib
import functools
import math
import operator
import os
import stat
import sys
import time
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from unbatch.workers.modules import is_installed, own_modules
from unbatch.workers.native_files import mapped_files, named_files

# The machine's state, its secrets and its libraries change without changing a model.
_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/run/", "/var/run/", "/lib/", "/usr/lib/")
_MODULE_SUFFIXES = (".py", ".pyc")
_WRITING_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# Small files are known by their content, so that touching one is no change. Large ones would slow the start.
_MAX_CHECKSUM_BYTES = 2**20


class FileState(NamedTuple):
    fingerprint: tuple[int, ...]
    changed_at: float


class UsedFiles(NamedTuple):
    """What one worker did with files, from its start to the end of its warm-up. All are by path."""

    started_at: float
    read: dict[str, FileState]
    named: dict[str, FileState]  # native code may have read these
    scratch: set[str]  # those that it writes, or reads again and again: they hold no version


class FileRecorder:
    """Notes the files that this process opens, between `start` and `finish`."""

    def __init__(self) -> None:
        self._is_recording = False
        self._used = UsedFiles(0, {}, {}, set())
        self._read_since_loading: set[str] | None = None
        self._hook = functools.partial(self._on_audit_event)
        vars(self._hook)["__cantrace__"] = False  # Python looks for this at each event, and a miss is slower

    def start(self) -> None:
        """A forked worker goes on from what its template's libraries read."""
        self._used = self._used._replace(started_at=time.time())
        self._earlier_modules = set(own_modules())
        if not self._is_recording:
            self._is_recording = True
            sys.addaudithook(self._hook)

    def has_read_changed_files(self) -> bool:
        known = KnownFiles()
        known.add(self._used._replace(started_at=math.inf))
        return known.have_changed()

    def end_loading(self, arguments: Iterable[object]) -> None:
        """`arguments` are the target and its init values. Recording goes on, as a model may load lazily."""
        self._is_recording = False
        modules = [module for name, module in own_modules().items() if name not in self._earlier_modules]
        self._used.named.update(_states(named_files(arguments, modules, self._used.read)))
        self._read_since_loading, self._is_recording = set(), True

    def finish(self) -> UsedFiles:
        # A hook can't be removed, and even id() calls it. So it is pointed at a builtin that does nothing.
        self._hook.__setstate__((operator.is_, (), None, vars(self._hook)))  # type: ignore[attr-defined]
        return self._used._replace(read=_states(mapped_files()) | self._used.read)

    def _on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._is_recording and event in ("open", "os.rename"):
            with contextlib.suppress(OSError, TypeError, ValueError):  # such as a descriptor for a path
                self._note(event, arguments)

    def _note(self, event: str, arguments: tuple[Any, ...]) -> None:
        is_rename = event == "os.rename"
        path = os.fsdecode(arguments[1 if is_rename else 0])
        if path.endswith(_MODULE_SUFFIXES) or sys._getframe(2).f_code is _state.__code__:
            return
        path = os.path.abspath(path)
        if is_rename or arguments[2] & _WRITING_FLAGS:
            self._used.scratch.add(path)
        elif path not in self._used.read:
            self._used.read.update(_states([path]))
            if self._read_since_loading is not None:
                self._read_since_loading.add(path)
        elif path in (self._read_since_loading or ()):
            self._used.scratch.add(path)


recorder = FileRecorder()  # one to a process, like the hook


def used_files() -> UsedFiles:
    """Those of this process. It ends the recording."""
    return recorder.finish()


class KnownFiles:
    """The files that a pool's workers loaded, as they were then."""

    def __init__(self) -> None:
        self._states: dict[str, FileState] = {}
        self._scratch: set[str] = set()
        self._known_since = time.time()

    def add(self, used: UsedFiles) -> None:
        states = used.named | used.read
        # What appears while a worker loads is its own work, even if native code or a child wrote it.
        made = {path for path, state in states.items() if state.changed_at >= used.started_at}
        self._scratch |= used.scratch | (made - self._states.keys())
        self._states = states | self._states

    def have_changed(self) -> bool:
        """Whether any is different on disk now, or has gone."""
        now = _states(loaded := self._states.keys() - self._scratch)
        return any(
            path not in now or now[path].fingerprint != self._states[path].fingerprint for path in loaded
        )

    def changed_in(self, used: UsedFiles) -> list[str]:
        """The files that a new worker found to be different, or that are newer than the first workers."""
        changed = {
            path
            for path, state in (used.named | used.read).items()
            if path in self._states and state.fingerprint != self._states[path].fingerprint
        }
        new = {  # as when a model loads the latest checkpoint of a folder
            path
            for path, state in used.read.items()
            if path not in self._states
            and self._known_since < state.changed_at < used.started_at
            and "cache" not in path.lower()
        }
        return sorted((changed | new) - self._scratch - used.scratch)


def _states(paths: Iterable[str]) -> dict[str, FileState]:
    return {path: state for path in paths if not path.startswith(_SYSTEM_FOLDERS) and (state := _state(path))}


def _state(path: str) -> FileState | None:
    """None for anything but a regular file."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return None
        if status.st_size > _MAX_CHECKSUM_BYTES or is_installed(path):
            return FileState((status.st_size, status.st_mtime_ns, status.st_ino), status.st_ctime)
        with open(path, "rb") as file:
            return FileState((status.st_size, zlib.crc32(file.read())), status.st_ctime)
    except OSError:
        return None
