"""What the modules of exports have in common."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Export:
    save: Callable  # writes the file, given its path
    draw: Callable  # one request's feeds, given a random generator and a count of rows
    is_batched: bool = True  # whether requests must be seen to share batches
    rows: int | None = None  # the only count that the graph takes
    settings: dict = field(default_factory=dict)
