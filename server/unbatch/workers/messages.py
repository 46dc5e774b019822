"""What the server and a worker say to each other.

The server sends a tuple: a command's name and its arguments. The worker answers with the
command's result, or with a Failure.
"""

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from unbatch.models.signature import Signature

LENGTHS = ""  # the name under which a batch's lengths travel; no input can have it


@dataclass(frozen=True)
class Description:
    """A model found in a target."""

    signature: Signature
    settings: Mapping[str, Any]
    init_names: list[str]


class Cause(enum.Enum):
    RAISED = enum.auto()
    INVALID_ARGUMENT = enum.auto()
    OUT_OF_MEMORY = enum.auto()
    CRASHED = enum.auto()  # the worker is gone, or about to go
    KILLED_FOR_MEMORY = enum.auto()


@dataclass(frozen=True)
class Failure:
    cause: Cause
    message: str
    traceback: str = ""

    @property
    def lost_worker(self) -> bool:
        return self.cause in (Cause.CRASHED, Cause.KILLED_FOR_MEMORY)
