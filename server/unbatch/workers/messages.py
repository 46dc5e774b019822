"""What the server and a worker say to each other.

The server sends a command. The worker answers with that command's result, or with a Failure.
"""

import enum
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from unbatch.models.definition import Definition
from unbatch.models.signature import Signature
from unbatch.models.targets import origin_of
from unbatch.workers.modules import Modules

LENGTHS = ""  # the name under which a batch's lengths travel; no input can have it
FAILED_ROWS = ""  # likewise among a per-row model's outputs: the Failure of each row that has none


class Describe(Struct):
    """Import a target. The result is a Description of each of its models."""

    target: str | bytes
    source: bytes | None
    import_path: list[str]
    onnx_provider: str
    pinned_modules: Modules


class Load(Struct):
    """Make one of the described models ready to run."""

    position: int
    init: Mapping[str, Any]
    backend: str
    worker_index: int
    has_own_core: bool


class Run(Struct, tag=True, array_like=True):
    """Run the model on the tensors that come with this. The result is a Ran."""

    rows: int
    sizes: dict[str, int]
    plain_arguments: dict[str, Any]  # strings and parameters


class Call(Struct):
    """Run one of the server's own functions, which is too slow for its event loop."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


Command: TypeAlias = Describe | Load | Run | Call


class Description(Struct, frozen=True):
    """A model found in a target."""

    signature: Signature
    settings: Mapping[str, Any]
    init_names: list[str]
    takes_worker_index: bool
    origin: str | None

    @classmethod
    def of(cls, model: Definition) -> "Description":
        code = model.implementation
        takes_worker_index = inspect.isclass(code) and "worker_index" in inspect.signature(code).parameters
        return cls(model.signature, model.settings, model.init_names, takes_worker_index, origin_of(model))


class Ran(Struct, tag=True, array_like=True):
    outputs: dict[str, Any]  # those that don't travel as tensors: strings, and lists of rows
    finished_at: float


class Cause(enum.Enum):
    RAISED = enum.auto()
    INVALID_ARGUMENT = enum.auto()
    OUT_OF_MEMORY = enum.auto()
    CRASHED = enum.auto()  # the worker is gone, or about to go
    KILLED_FOR_MEMORY = enum.auto()


class Failure(Struct, frozen=True):
    cause: Cause
    message: str
    traceback: str = ""
    site: str = ""  # the exception's type, and the line that raised it
    rows: Mapping[int, "Failure"] = {}  # the rows of the batch that are to blame, if they are known

    @classmethod
    def of_rows(cls, rows: Mapping[int, "Failure"]) -> "Failure":
        """The failure of a whole batch, which reads as that of its first bad row."""
        return replace(rows[min(rows)], rows=rows)

    @property
    def lost_worker(self) -> bool:
        return self.cause in (Cause.CRASHED, Cause.KILLED_FOR_MEMORY)

    @property
    def lacked_memory(self) -> bool:
        return self.cause in (Cause.OUT_OF_MEMORY, Cause.KILLED_FOR_MEMORY)
