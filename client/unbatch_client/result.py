"""The answer to one request."""

from collections.abc import Mapping
from typing import Any, NoReturn, Self

import numpy as np

from unbatch_client.errors import UnbatchError
from unbatch_client.wire.datatypes import Array
from unbatch_client.wire.json_rows import holds_json, parse_rows


class Result(dict[str, Any]):
    """Output arrays by name, and how they were computed. An attribute is None if the server gave none.

    A `json` output is not an array, but a list of the rows' values, or the value itself for one example.
    A row that failed under `map(keep_going=True)` has an `error`. Asking it for an output raises that.
    """

    queue_ms: float | None = None
    compute_ms: float | None = None
    batch_size: int | None = None
    request_id: str | None = None
    model_version: str | None = None
    error: UnbatchError | None = None

    @classmethod
    def of(cls, outputs: Mapping[str, Array], details: Mapping[str, Any]) -> Self:
        """A result with these outputs, and with `details` as its attributes."""
        result = cls(outputs)
        for name, array in outputs.items():
            if holds_json(array):
                result[name] = array  # which parses it
        result.__dict__.update(details)
        return result

    @classmethod
    def failed(cls, error: UnbatchError) -> Self:
        result = cls()
        result.error = error
        return result

    def __missing__(self, name: str) -> NoReturn:
        raise self.error or KeyError(name)

    def __setitem__(self, name: str, output: Any) -> None:
        is_json = isinstance(output, np.ndarray) and holds_json(output)
        super().__setitem__(name, parse_rows(output) if is_json else output)

    def __repr__(self) -> str:
        details = "".join(f", {name}={value!r}" for name, value in vars(self).items() if value is not None)
        return f"Result({super().__repr__()}{details})"
