"""Decides whose turn it is to lead a batch: one of the queue's flows, or the retries.

The most urgent priority that is waiting gets nine tenths of the workers' time, and all the others
share the rest. Within a priority the nearest deadline leads, but whoever has missed three turns goes next.
While a request is part way through its batches, each simply goes in turn, so that it can neither block
the others nor be stalled by them.
"""

import math

_NO_PRIORITY = 256  # after every stated one. This also bounds the number of flows.
_MAX_TURNS_MISSED = 3
_SHARE_OF_THE_LESS_URGENT = 0.1


def rank_of(priority: int) -> int:
    """A request's priority as a number that sorts the most urgent first."""
    return min(priority, _NO_PRIORITY - 1) or _NO_PRIORITY


class Claim:
    """Work that is waiting for its turn."""

    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.turns_missed = 0

    @property
    def deadline(self) -> float:
        """Retries have waited once already, so they come before any flow's deadline."""
        return -math.inf

    @property
    def is_part_way(self) -> bool:
        return False


class Turns:
    def __init__(self) -> None:
        self._owed_s = 0.0  # to the less urgent
        self._latest_batch_s = math.inf
        self._favours_the_last = False

    def in_order(self, claims: list[Claim]) -> list[Claim]:
        """The leader, and then the others in the order in which they may fill its batch."""
        if len(claims) == 1:
            return claims
        turns_to_miss = 0 if any(claim.is_part_way for claim in claims) else _MAX_TURNS_MISSED

        def place_in_line(claim: Claim) -> tuple[int, float]:
            return -claim.turns_missed if claim.turns_missed >= turns_to_miss else 0, claim.deadline

        order = sorted(claims, key=lambda claim: (claim.rank, place_in_line(claim)))
        if order[-1].rank > order[0].rank and self._owed_s >= self._latest_batch_s:
            # Every other time the lowest priority goes, so that a flood of many priorities can't bury it.
            least_rank = order[-1].rank if self._favours_the_last else order[0].rank + 1
            leader = min((claim for claim in order if claim.rank >= least_rank), key=place_in_line)
            order.remove(leader)
            order.insert(0, leader)
        return order

    def take(self, order: list[Claim]) -> bool:
        """The first of `order` leads a batch. Returns whether it does so ahead of the more urgent."""
        leader, *others = order
        leader.turns_missed = 0
        top_rank = min([claim.rank for claim in order])
        is_out_of_rank = leader.rank > top_rank
        self._favours_the_last ^= is_out_of_rank
        for claim in others:
            claim.turns_missed += (claim.rank > top_rank) == is_out_of_rank
        return is_out_of_rank

    def charge(self, rank: int, duration_s: float, waiting: list[Claim], *, was_out_of_rank: bool) -> None:
        """A batch that was led by this rank has ended, in success or failure."""
        self._latest_batch_s = duration_s
        if was_out_of_rank:
            self._owed_s -= (1 - _SHARE_OF_THE_LESS_URGENT) * duration_s
        elif any(claim.rank > rank for claim in waiting):
            self._owed_s += _SHARE_OF_THE_LESS_URGENT * duration_s
