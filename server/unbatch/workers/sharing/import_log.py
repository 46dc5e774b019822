"""The libraries that a family's first worker imports, read from the file in which it lists them."""

import asyncio
import math
import os
import time

from unbatch.workers.shared_file import create_file

_QUIET_S = 3  # a worker that imports nothing for so long is busy with other things, and may never finish
_BETWEEN_LOOKS_S = 0.01


class ImportLog:
    def __init__(self) -> None:
        self.descriptor = create_file()
        self.duration_s = 0.0  # of the worker's imports, at most
        self._started_at = time.monotonic()
        self._quiet_at = math.inf  # the worker writes an empty line as soon as it has started
        self._text = b""
        self._is_finished = False

    async def modules(self) -> list[str]:
        """In the order of their import. It waits until the worker seems to have all that it needs."""
        while not self._is_finished:
            self._read()
            if time.monotonic() > self._quiet_at:
                break
            await asyncio.sleep(_BETWEEN_LOOKS_S)
        return self._text.decode().split()

    def finish(self) -> None:
        """The worker has loaded its model, or has ended."""
        if not self._is_finished:
            self._is_finished = True
            self._read()
            os.close(self.descriptor)

    def _read(self) -> None:
        if (size := os.fstat(self.descriptor).st_size) > len(self._text):
            self._text, now = os.pread(self.descriptor, size, 0), time.monotonic()
            self.duration_s, self._quiet_at = now - self._started_at, now + _QUIET_S
