import pytest

from unbatch import Unavailable
from unbatch.api.http.budget import Budget
from unbatch.api.http.exchange import Exchange
from unbatch.api.settings import ServerSettings

MIB = 2**20


def reserve_answers(budget, *sizes_mib):
    exchanges = [Exchange(1, b"", 0, b"POST", b"/", {}) for _ in sizes_mib]
    for exchange, size_mib in zip(exchanges, sizes_mib, strict=True):
        budget.reserve_answer(exchange, size_mib * MIB)
    return exchanges


def test_huge_answers_keep_out_other_huge_ones_but_not_those_of_middling_size():
    budget = Budget(ServerSettings())
    held = reserve_answers(budget, 900, 900)

    with pytest.raises(Unavailable, match="max_buffered_bytes"):
        reserve_answers(budget, 9)
    held += reserve_answers(budget, *[8] * 32)
    with pytest.raises(Unavailable, match="max_buffered_bytes"):
        reserve_answers(budget, 8)

    for exchange in held:
        budget.release(exchange)
    assert budget.buffered_bytes == 0
