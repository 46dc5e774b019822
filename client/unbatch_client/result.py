"""The answer to one request."""

from unbatch_client.datatypes import Array


class Result(dict[str, Array]):
    """Output arrays by name, and how they were computed. A figure is None if the server gave none."""

    queue_ms: float | None = None
    compute_ms: float | None = None
    batch_size: int | None = None
