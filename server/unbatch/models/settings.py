"""A model's settings, each declared once for the decorator, TOML, the environment and flags."""

import contextlib
import difflib
import json
import os
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    model_validator,
)

from unbatch.models.errors import LoadError

MAX_MICROS = 2**63 - 1


class Settings(BaseModel):
    """Sources are merged by the caller, since a model's own table outranks all the usual ones."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        defer_build=True,
        protected_namespaces=(),  # or pydantic 2.9 warns of the name model_control
    )

    @classmethod
    def from_environment(cls) -> dict[str, Any]:
        """The settings that have an UNBATCH_* variable, in either case, that isn't empty."""
        variables = {name.lower(): text for name, text in os.environ.items()}
        return {name: text for name in cls.model_fields if (text := variables.get(f"unbatch_{name}"))}

    @classmethod
    def check(cls, values: Mapping[str, Any], source: str) -> Self:
        """Validates `values`. `source` tells the user where they came from."""
        refuse_unknown(values, cls.model_fields, source)
        try:
            return cls(**values)
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0]) if problem["loc"] else ""
            given = f"{name} is {values[name]!r}. " if name in values and name != "api_key" else ""
            raise LoadError(f"{source}: {given}{problem['msg'].removeprefix('Value error, ')}.") from None


def refuse_unknown(names: Iterable[str], known: Collection[str], source: str) -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The choices are: {', '.join(known)}."
            raise LoadError(f"{source}: there is no setting {name!r}. {hint}")


def split_commas(value: object) -> object:
    return (
        [
            item.strip("'\"")
            for item in value.strip().removeprefix("[").removesuffix("]").replace(",", " ").split()
        ]
        if isinstance(value, str)
        else value
    )


def _automatic_is_none(value: object) -> object:
    return None if value in ("auto", "automatic") else value


def _read_pad(given: object) -> object:
    """From "0", "ids=0,mask=0", a JSON object, or the list that a repeated flag gives."""
    if isinstance(given, list):
        given = ",".join(map(str, given))
    if not isinstance(given := _json_if_valid(given), str):
        return given
    pairs = [item.rpartition("=") for item in given.strip("{}").split(",")]
    if not all(name for name, _, _ in pairs):
        raise ValueError("Write NAME=VALUE for each input, or one number for them all")
    return {name.strip(): _json_if_valid(text) for name, _, text in pairs}


def _json_if_valid(given: Any) -> object:
    with contextlib.suppress(TypeError, ValueError):
        return json.loads(given)
    return given


Pad = dict[str, bool | int | float | str] | int | float | None
Micros = Annotated[int, Field(ge=0, le=MAX_MICROS)]
PositiveMicros = Annotated[int, Field(gt=0, le=MAX_MICROS)]


class ModelSettings(Settings):
    max_batch_size: PositiveInt = 64
    """The most rows in a batch. Larger requests are split and rejoined."""

    max_batch_elements: PositiveInt | None = None
    """A budget per batch for variable lengths (tokens, samples, characters), padding included."""

    batch_timeout_micros: Annotated[Micros | None, BeforeValidator(_automatic_is_none)] = None
    """Run a batch when it is full, or this long after its oldest arrival. Automatic by default."""

    allowed_batch_sizes: Annotated[tuple[PositiveInt, ...], BeforeValidator(split_commas)] = ()
    """Fill each batch up to the next of these sizes, such as 8,16,32."""

    pad: Annotated[Pad, BeforeValidator(_read_pad)] = None
    """Lets an ONNX file batch different lengths: each input's fill as NAME=VALUE, or one number for all."""

    timeout_micros: PositiveMicros = 60_000_000
    """The deadline of a request that states none."""

    max_compute_micros: Annotated[PositiveMicros | None, BeforeValidator(_automatic_is_none)] = None
    """A batch that runs longer is a hang, whatever its deadlines. Automatic by default."""

    max_queued_rows: PositiveInt = 2**22
    """Rows that may wait for a batch."""

    max_queued_bytes: PositiveInt = 2**30
    """Bytes of tensors that may wait for a batch."""

    max_stream_chunks: PositiveInt = 100_000
    """A stream that goes on for longer ends in an error."""

    max_sequences: PositiveInt = 100_000
    """Sequences that a model with state may have open."""

    max_state_bytes: PositiveInt = 2**30
    """Bytes of state that they may hold together."""

    max_sequence_idle_micros: PositiveMicros = 60_000_000
    """A sequence that has had no request for this long is dropped."""

    workers: PositiveInt = 1
    """Model processes."""

    backend: str = "numpy"
    """numpy, cupy, or the name of a plug-in."""

    cache_bytes: Annotated[int, Field(ge=0)] = 0
    """Remember this many bytes of requests and their answers. Not for a model that is random or has state."""

    isolate_failures: bool = True
    """Retry a failed batch in parts. Turn this off for a model with side effects."""

    check_independence: bool = True
    """Batch a model only once shown to keep rows apart. Turn this off for a model with side effects."""

    @model_validator(mode="after")
    def _check_allowed_batch_sizes(self) -> Self:
        sizes = list(self.allowed_batch_sizes)
        if sizes != sorted(set(sizes)):
            raise ValueError(f"allowed_batch_sizes must increase, but is {sizes}")
        if sizes and sizes[0] > self.max_rows:
            raise ValueError(
                f"allowed_batch_sizes {sizes} are all above max_batch_size {self.max_batch_size}"
            )
        return self

    @property
    def max_rows(self) -> int:
        """The largest batch that both max_batch_size and allowed_batch_sizes permit."""
        sizes = self.allowed_batch_sizes
        if sizes and "max_batch_size" not in self.model_fields_set:
            return sizes[-1]
        return max((size for size in sizes if size <= self.max_batch_size), default=self.max_batch_size)
