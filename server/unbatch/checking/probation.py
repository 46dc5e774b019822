"""Chooses which real rows an unproven model is checked on, and when."""

from collections.abc import Hashable

from unbatch.checking.live_rows import MAX_SAMPLES, RecentRows
from unbatch.checking.sampling import ENOUGH_ROWS
from unbatch.models.request import Request

# Once this many different rows have been tried, finding no leak is enough.
# Some models do give every row the same answer.
PLENTY_OF_ROWS = 32


class Probation:
    def __init__(self, recent: RecentRows) -> None:
        self.served_rows = 0
        self._recent = recent
        self._tried: set[Hashable] = set()
        self._next_check_at_rows = PLENTY_OF_ROWS  # even if few of them are new

    @property
    def has_tried_plenty(self) -> bool:
        return len(self._tried) >= PLENTY_OF_ROWS

    def is_check_due(self, like: Request) -> bool:
        """Whether to check the rows that could share a batch with this request."""
        wanted = min(MAX_SAMPLES, PLENTY_OF_ROWS - len(self._tried)) if self._tried else ENOUGH_ROWS
        return self._is_due(like, untried_rows=wanted)

    def is_worth_waiting_for(self, like: Request) -> bool:
        """Like `is_check_due`, but keener, for a request that may fail unless the model passes first."""
        return self._is_due(like, untried_rows=1)

    def take_samples(self, like: Request) -> list[Request]:
        """Rows for one check, the untried first."""
        rows = self._recent.like(like)
        keys = sorted(rows, key=self._tried.__contains__)[:MAX_SAMPLES]
        if not self.has_tried_plenty:
            self._tried.update(keys)
        self._next_check_at_rows = max(2 * self.served_rows, PLENTY_OF_ROWS)
        return [rows[key] for key in keys]

    def _is_due(self, like: Request, untried_rows: int) -> bool:
        rows = self._recent.like(like)
        has_news = not self.has_tried_plenty and len(rows.keys() - self._tried) >= untried_rows
        return len(rows) >= 2 and (has_news or self.served_rows >= self._next_check_at_rows)
