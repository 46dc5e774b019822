"""Random rows for each workload, as plain Python values, and the check of an answer to them."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.servers.rows_codec import Rows
from benchmarks.servers.workloads import WORDS

_CITIES = ("Oslo", "São Paulo", "Washington, D.C.", "Lagos", "Kraków")
_VOCABULARY = WORDS.split()
_TOKEN_IDS = range(1, 30_000)
_random = random.Random(0)
_numbers = np.random.default_rng(0)


def random_request(workload: str, rows: int, file_bytes: int = 0) -> list[Any]:
    if workload == "files":
        return [_random.randbytes(file_bytes) for _ in range(rows)]
    if workload == "pairs":
        query = _text(3, 8)
        return [{"query": query, "document": _text(20, 60)} for _ in range(rows)]
    return [_ROW_MAKERS[workload]() for _ in range(rows)]


def check_answer(who: str, workload: str, rows: Any, answer: Any) -> None:
    """Raises unless `answer` is what the bare function gives for these rows."""
    expected = Rows(workload).outputs(rows)
    if isinstance(expected, np.ndarray):
        np.testing.assert_allclose(np.ravel(answer), expected.ravel(), 1e-4, 1e-4, err_msg=f"{who} is wrong")
    elif answer != expected:
        raise AssertionError(f"{who} gave {answer}, and not {expected}.")


def _text(least_words: int, most_words: int) -> str:
    return " ".join(_random.choices(_VOCABULARY, k=_random.randint(least_words, most_words)))


def _customer() -> dict[str, Any]:
    """A fifth of them have no income."""
    return {
        "city": _random.choice(_CITIES),
        "plan": _random.choice(("free", "team", "enterprise")),
        "age": round(_random.uniform(18, 90), 1),
        "income": round(_random.uniform(1e4, 1e5), 2) if _random.random() > 0.2 else None,
        "visits": _random.randrange(500),
    }


def _order() -> dict[str, Any]:
    items = [
        {"name": _text(1, 2), "cents": _random.randrange(10_000), "count": _random.randint(1, 5)}
        for _ in range(_random.randint(1, 4))
    ]
    return {"id": _random.getrandbits(40), "is_gift": _random.random() < 0.1, "items": items}


_ROW_MAKERS: dict[str, Callable[[], Any]] = {
    "tiny": lambda: _numbers.random(16).round(6).tolist(),
    "mlp": lambda: _numbers.random(784).round(6).tolist(),
    "text": lambda: _text(3, 40),
    "customers": _customer,
    "orders": _order,
    "tokens": lambda: _random.choices(_TOKEN_IDS, k=_random.randint(4, 128)),
}
