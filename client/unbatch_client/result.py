"""The answer to one request."""

from typing import Any, NoReturn, Self

import numpy as np

from unbatch_client.errors import UnbatchError
from unbatch_client.wire.json_rows import holds_json, parse_rows


class Result(dict[str, Any]):
    """Output arrays by name, and how they were computed. A figure is None if the server gave none.

    A `json` output is no array: it is a list of the rows' values, or the value itself for one example.
    A row that failed under `map(keep_going=True)` has an `error`, which asking for an output raises.
    """

    queue_ms: float | None = None
    compute_ms: float | None = None
    batch_size: int | None = None
    request_id: str | None = None
    model_version: str | None = None
    error: UnbatchError | None = None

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
        figures = "".join(f", {name}={value!r}" for name, value in vars(self).items() if value is not None)
        return f"Result({super().__repr__()}{figures})"
