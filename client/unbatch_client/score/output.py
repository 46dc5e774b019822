"""The output file, and the checkpoint beside it from which an interrupted run goes on.

A checkpoint counts only rows that are safely on disk. Whatever follows them in the file is cut off when
the run resumes, so no row is lost or repeated, even after kill -9.
"""

import fcntl
import os
import sys
import time
from pathlib import Path
from typing import Self

import msgspec

from unbatch_client.commands import STANDARD_OUTPUT

CHECKPOINT_EVERY_S = 1.0


class Progress(msgspec.Struct, frozen=True):
    job: str  # a digest of the input and the flags
    rows: int = 0
    errors: int = 0
    size_in_bytes: int = 0


class Output:
    """Raises ValueError if the file is in the way. Nothing is replaced until there are rows to write."""

    def __init__(self, path: Path, job: str, header: bytes) -> None:
        self._path, self._header = path, header
        self.progress = Progress(job)
        self.can_resume = path != STANDARD_OUTPUT and (path.is_file() or not path.exists())
        self._checkpoint = path.with_name(f"{path.name}.checkpoint")
        self._next_checkpoint_at = 0.0
        self._has_begun = False

    def __enter__(self) -> Self:
        is_standard = self._path == STANDARD_OUTPUT
        self._file = os.fdopen(os.dup(sys.stdout.fileno()), "wb") if is_standard else self._path.open("ab")
        try:
            if self.can_resume:
                self._lock()
                self.progress = self._earlier_progress()
        except BaseException:
            self._file.close()
            raise
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        with self._file:
            if error_type is None:
                self.write(b"", 0, 0)  # a file with no rows still has an output
            if self.can_resume and self._has_begun:
                self._save_checkpoint()
                if error_type is None:
                    self._checkpoint.unlink()

    def write(self, lines: bytes, rows: int, errors: int) -> None:
        before = self.progress
        if self.can_resume and not self._has_begun:
            self._file.truncate(before.size_in_bytes)
        self._has_begun = True
        text = lines if before.size_in_bytes else self._header + lines
        self._file.write(text)
        self._file.flush()
        self.progress = Progress(
            before.job, before.rows + rows, before.errors + errors, before.size_in_bytes + len(text)
        )
        if self.can_resume and time.monotonic() >= self._next_checkpoint_at:
            self._save_checkpoint()

    def _lock(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ValueError(f"Another run is writing {self._path}.") from None

    def _earlier_progress(self) -> Progress:
        size_in_bytes = self._path.stat().st_size
        if not (size_in_bytes and self._checkpoint.exists()):
            return self.progress
        try:
            earlier = msgspec.json.decode(self._checkpoint.read_bytes(), type=Progress)
        except msgspec.DecodeError:
            earlier = Progress(job="")
        if earlier.job != self.progress.job or earlier.size_in_bytes > size_in_bytes:
            raise ValueError(
                f"{self._path} is unfinished, but it, the input, the model or the flags have changed since. "
                "Delete it to start again."
            )
        return earlier

    def _save_checkpoint(self) -> None:
        os.fsync(self._file.fileno())
        draft = self._checkpoint.with_suffix(".checkpoint-draft")
        draft.write_bytes(msgspec.json.encode(self.progress))
        draft.replace(self._checkpoint)
        self._next_checkpoint_at = time.monotonic() + CHECKPOINT_EVERY_S
