"""What the server and a worker say to each other.

The server sends a command. The worker answers with that command's result, or with a Failure.
"""

import enum
import inspect
import math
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
    # Of a bundle: the most rows that the model gets at a time, and how long the worker may start more.
    batch_rows: int = 0
    time_limit_s: float = math.inf


class Newcomer(Struct):
    """A stream that has yet to start."""

    id: int
    inputs: dict[str, Any]  # arrays of one row
    sizes: Mapping[str, int]
    parameters: Mapping[str, Any]


class Step(Struct):
    """Run one step of a streaming model. The result is a Stepped. After a Failure, those states are gone."""

    ids: list[int]  # of the streams that take it, the newcomers included
    newcomers: list[Newcomer]
    dropped: list[int]  # streams to forget first


class Call(Struct):
    """Run one of the server's own functions, which is too slow for its event loop."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


Command: TypeAlias = Describe | Load | Run | Step | Call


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
    rows_left: int = 0  # at the end of a bundle that took too long. They have not run.


class Stepped(Struct):
    """A stream may have given no chunk, whether or not it goes on."""

    outputs: dict[str, Any] = {}  # a row for each of `ids`
    ids: list[int] = []  # of the streams that gave a chunk
    ended: list[int] = []
    failures: dict[int, "Failure"] = {}  # by id, for streams that failed and spoilt no other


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
    rows: Mapping[int, "Failure"] = {}  # the batch's rows or the step's ids that are to blame, if known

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
