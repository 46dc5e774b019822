"""The guard's life, with the test in the dispatcher's place."""

import json
import threading

import numpy as np
import pytest

from tests.checking.behaviours import WEIGHTS, dropout, require, rounded
from tests.checking.guarded import Served
from tests.checking.inline import signature_of
from unbatch.checking import rows
from unbatch.models.validation import make_request

pytestmark = pytest.mark.usefixtures("no_swallowed_errors")


def vectors(count, seed=0):
    return np.random.default_rng(seed).uniform(1, 8, (count, 8)).astype(np.float32)


def documents(count):
    return [json.dumps({"text": "secret " + "x" * (n % 5), "n": n}) for n in range(count)]


def parse(text):
    return [json.loads(each)["text"] for each in text]


async def test_a_model_that_refuses_made_up_rows_is_batched_after_four_real_ones():
    served = await Served("texts", parse)

    for document in documents(4):
        assert not served.guard.allows_sharing
        assert "not yet" in served.guard.unbatched_reason
        await served.serve([document])

    assert served.guard.allows_sharing
    assert served.guard.unbatched_reason is None


async def test_real_rows_convict_a_model_that_refuses_made_up_ones():
    served = await Served("texts", lambda text: parse(sorted(text, key=len)))

    await served.serve(documents(4))

    assert served.guard.is_dependent


async def test_one_row_over_and_over_proves_nothing():
    served = await Served("texts", parse)

    for _ in range(100):
        await served.serve(documents(1))

    assert not served.guard.allows_sharing


async def test_constant_answers_wait_for_rows_that_show_something():
    served = await Served("floats", lambda x: (x > 100) * x[::-1])
    await served.serve(vectors(8))
    assert not served.guard.allows_sharing
    assert not served.guard.is_dependent

    await served.serve(200 * vectors(8))

    assert served.guard.is_dependent


async def test_a_model_with_only_one_answer_is_batched_in_the_end():
    served = await Served("floats", lambda x: np.ones_like(x))

    for row in vectors(32):
        assert not served.guard.allows_sharing
        await served.serve([row])

    assert served.guard.allows_sharing


async def test_kept_rows_are_copies():
    served = await Served("counts", lambda n: require(n > 100, n))

    for n in range(101, 105):
        await served.serve(array := np.array([n]))
        array[:] = 0

    assert served.guard.allows_sharing


@pytest.mark.parametrize(
    ("function", "allows_sharing"), [(parse, True), (lambda text: parse(text[::-1]), False)]
)
async def test_a_request_that_needs_splitting_is_examined_first(function, allows_sharing):
    served, seen = await Served("texts", function), []

    assert served.guard.examine(
        served.request(documents(100)), lambda: seen.append(served.guard.allows_sharing)
    )
    await served.settle()

    assert seen == [allows_sharing]


@pytest.mark.parametrize(
    ("kind", "function", "requests"),
    [
        ("floats", lambda x: x / 255 if x.max() > 100 else x, [vectors(3), vectors(1) + 100, vectors(2, 1)]),
        ("floats", lambda x: dropout(x / 255 if x.max() > 100 else x), [vectors(5), vectors(1) + 100]),
        (
            "texts",
            lambda text: sorted(text, key=len) if "urgent" in text else text,
            [["a long one"], ["urgent"], ["ok", "the longest one"]],
        ),
        ("ragged", lambda x: x / x.max() if x.max() > 100 else x, [[[1, 2], [3, 4]], [[500]], [[5, 6, 7]]]),
    ],
)
async def test_the_watch_finds_a_leak_that_only_some_rows_set_off(kind, function, requests, caplog):
    served = await Served(kind, function)
    assert served.guard.allows_sharing

    for _ in range(40):  # it may pick a row that is not affected
        if served.guard.allows_sharing:
            await served.serve(*requests)

    assert served.guard.is_dependent
    assert served.guard.unbatched_reason in caplog.text


@pytest.mark.parametrize(
    ("kind", "function"),
    [
        ("floats", lambda x: rounded(x @ WEIGHTS, 0.02)),
        ("floats", dropout),
        ("labels", lambda x: rounded(x @ WEIGHTS, 0.02).argmax(axis=1)),
    ],
)
async def test_the_watch_raises_no_false_alarm(kind, function):
    served = await Served(kind, function)

    for seed in range(8 if function is dropout else 60):
        await served.serve(vectors(2 + seed % 7, seed))

    assert served.stats.checking_s > 0
    assert served.guard.allows_sharing


async def test_the_watch_takes_a_hundredth_of_the_time(clock):
    served = await Served("floats", clock.taking(0.01))

    for _ in range(1000):
        await served.serve(vectors(2), duration_s=0.01)

    assert 0.09 <= round(served.stats.checking_s, 6) <= 0.1


async def test_a_lone_caller_is_not_watched():
    served = await Served("floats", lambda x: x)

    await served.serve(vectors(1))

    assert served.stats.checking_s == 0


@pytest.mark.parametrize("keeps_failing", [True, False])
async def test_a_failure_that_needs_company_is_confirmed(keeps_failing):
    def model(text):
        if keeps_failing and "secret" in text and len(text) > 1:
            raise ValueError(f"can't take {text}")
        return text

    served = await Served("texts", model)

    served.guard.on_unexplained_failure([served.request(["secret"]), served.request(["other"])])
    await served.settle()

    assert served.guard.is_dependent == keeps_failing
    assert "secret" not in (served.guard.unbatched_reason or "")


async def test_a_worker_that_remembers_made_up_rows_is_replaced():
    cache = {}

    def memoised(key, x):
        return [cache.setdefault(each, row) for each, row in zip(key.tolist(), x, strict=True)]

    signature = signature_of(memoised, inputs={"key": "int64", "x": "float32"}, outputs={"y": "float32"})

    assert (await Served(signature, memoised)).needed_new_worker
    assert not (await Served(signature, lambda key, x: key + x)).needed_new_worker


async def test_a_slow_model_that_remembers_gets_no_more_made_up_rows(clock):
    def memoised(key, x):
        clock.now_s += 1
        return key

    signature = signature_of(memoised, inputs={"key": "int64", "x": "float32"}, outputs={"y": "float32"})
    served = await Served(signature, memoised)
    await served.settle()

    assert served.needed_new_worker
    assert len(served.worker.batches) == 3


async def test_a_slow_check_goes_on_after_start_up(clock):
    served = await Served("floats", clock.taking(1))
    assert clock.now_s == 3
    assert not served.guard.allows_sharing

    await served.settle()

    assert served.guard.allows_sharing


async def test_turned_off_it_runs_nothing():
    served = await Served("texts", sorted, check_independence=False)
    served.guard.on_unexplained_failure([served.request(["a"]), served.request(["b"])])
    await served.settle()

    assert served.guard.allows_sharing
    assert not served.worker.batches


async def test_repeated_rows_are_not_plenty():
    served = await Served("floats", lambda x: np.ones_like(x))

    for _ in range(50):
        await served.serve(vectors(8))

    assert not served.guard.allows_sharing


async def test_rows_that_were_never_tried_are_not_plenty():
    served = await Served("floats", lambda x: np.ones_like(x))

    await served.serve(vectors(60))

    assert not served.guard.allows_sharing


async def test_one_large_request_that_waits_can_supply_plenty():
    served = await Served("floats", lambda x: np.ones_like(x))

    assert served.guard.examine(served.request(np.repeat(vectors(100), 2, axis=0)), lambda: None)
    await served.settle()

    assert served.guard.allows_sharing


async def test_large_rows_are_hashed_once_each_and_off_the_loop(monkeypatch):
    served, threads, fingerprint = await Served("texts", parse), [], rows.fingerprint

    def spy(*arguments):
        threads.append(threading.current_thread())
        return fingerprint(*arguments)

    monkeypatch.setattr("unbatch.checking.threads.THREAD_COPY_BYTES", 0)
    for module in ("rows", "sampling"):
        monkeypatch.setattr(f"unbatch.checking.{module}.fingerprint", spy)
    await served.serve(documents(4))
    assert served.guard.allows_sharing
    assert len(threads) == 4
    await served.serve(documents(4))  # the watch takes one row

    assert len(threads) == 5
    assert threading.current_thread() not in threads


def test_a_fingerprint_tells_where_texts_end():
    signature = signature_of(lambda x: x, inputs={"x": "str[3]"}, outputs={"y": "str"})
    texts = [["long", "ab", "c"], ["long", "a", "bc"], ["long", "ab", "c"]]

    first, other, same = (rows.fingerprint(signature, make_request(signature, {"x": [x]})) for x in texts)

    assert first == same != other


@pytest.mark.parametrize(("function", "is_batched"), [(parse, False), (lambda text: text, True)])
async def test_without_isolate_failures_no_real_row_runs_again(function, is_batched):
    served = await Served("texts", function, isolate_failures=False)
    calls = len(served.worker.batches)

    for _ in range(5):
        await served.serve(documents(40))
    served.guard.on_unexplained_failure([served.request([each]) for each in documents(2)])
    assert not served.guard.examine(served.request(documents(100)), lambda: None)
    await served.settle()

    assert len(served.worker.batches) == calls + 5
    assert served.guard.allows_sharing == is_batched
    assert is_batched or "isolate_failures" in served.guard.unbatched_reason


async def test_an_unproven_model_with_allowed_sizes_says_what_will_happen(caplog):
    served = await Served("texts", parse, allowed_batch_sizes=[8])

    for text in (served.guard.unbatched_reason, caplog.text):
        assert "allowed_batch_sizes [8]" in text
        assert "example of four different rows" in text
