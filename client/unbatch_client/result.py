"""The answer to one request."""

from unbatch_client.wire.datatypes import Array


class Result(dict[str, Array]):
    """Output arrays by name, and how they were computed. A figure is None if the server gave none."""

    queue_ms: float | None = None
    compute_ms: float | None = None
    batch_size: int | None = None
    request_id: str | None = None

    def __repr__(self) -> str:
        figures = "".join(f", {name}={value!r}" for name, value in vars(self).items() if value is not None)
        return f"Result({super().__repr__()}{figures})"
