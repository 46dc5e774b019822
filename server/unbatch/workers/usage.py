"""A process's memory and processor time, on Linux."""

import os
from typing import NamedTuple


class Usage(NamedTuple):
    resident_bytes: int
    cpu_s: float


def usage_of(pid: int) -> Usage | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()  # after its name, which may hold spaces
    except OSError:
        return None
    user_ticks, system_ticks, resident_pages = (int(fields[at]) for at in (11, 12, 21))
    return Usage(
        resident_pages * os.sysconf("SC_PAGE_SIZE"), (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")
    )
