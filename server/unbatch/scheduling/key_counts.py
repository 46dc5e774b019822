"""Tells the batch keys that many requests share from those that few do.

A request with a key of its own needs a batch of its own, so a flood of them makes a long wait.
Requests with common keys wait in other flows, and so pass that flood.
"""

from collections.abc import Hashable

_TIMES_THE_MEAN = 1.75
_SHARE_THAT_IS_COMMON = 1 / 16
_REMEMBERED_PER_KEY = 4
_LEAST_REMEMBERED, _MOST_REMEMBERED = 16, 4096


class KeyCounts:
    def __init__(self) -> None:
        self._counts: dict[int, int] = {}  # by the key's hash, as a key can hold a long parameter
        self._total = 0

    def add(self, key: Hashable) -> None:
        counts = self._counts
        if self._total > min(_LEAST_REMEMBERED + _REMEMBERED_PER_KEY * len(counts), _MOST_REMEMBERED):
            counts = self._counts = {name: count // 2 for name, count in counts.items() if count > 1}
            self._total = sum(counts.values())
        counts[hash(key)] = counts.get(hash(key), 0) + 1
        self._total += 1

    def is_common(self, key: Hashable) -> bool:
        share = min(_SHARE_THAT_IS_COMMON, _TIMES_THE_MEAN / (len(self._counts) or 1))
        return self._counts.get(hash(key), 0) >= share * self._total
