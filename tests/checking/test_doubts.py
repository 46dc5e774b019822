"""Live batches that the check can't vouch for are held back."""

import itertools
from typing import Literal

import numpy as np
import pytest

from tests.checking.behaviours import WEIGHTS, rounded
from tests.checking.guarded import Served
from tests.checking.inline import signature_of

pytestmark = pytest.mark.usefixtures("no_swallowed_errors")

PLAIN = [["a long text with no address"], ["short"], ["of middling length"]]
WITH_ADDRESS = [["write to ann@x.org if you can"], *PLAIN]
IN_ORDER = [["a"], ["bo@x.org"], ["the longest of them"]]  # sorting leaves this batch right

# The type of an output that is constant until a text holds an address, and its value for a text.
FINDINGS = {
    "text": ("str", lambda found: "".join(found)),
    "score": ("float32", lambda found: len(found) / 2),
    "NaN": ("float32", lambda found: 1 if found else np.nan),
    "vector": ("float32[3]", lambda found: [1, 2, 3 + 6 * len(found)]),
    "list": ("int64[hits]", lambda found: list(map(len, found))),
    "JSON": ("json", lambda found: {"found": found}),
    "float in JSON": ("json", lambda found: {"score": len(found) / 2}),
}


def addresses(text):
    return [word for word in text.split() if "@" in word]


def extractor(finding="text", order=list, **settings):
    datatype, value = FINDINGS[finding]

    def model(text):
        return {"chars": list(map(len, text)), "found": [value(addresses(each)) for each in order(text)]}

    signature = signature_of(model, inputs={"text": "str"}, outputs={"chars": "int64", "found": datatype})
    return Served(signature, model, **settings)


def by_length(texts):
    return sorted(texts, key=len)


def windowed(x, *, window: int = 1, scale: float = 1):
    return scale * np.convolve(x, np.ones(window))[: len(x)]


def with_parameters(function=windowed):
    return Served(signature_of(function, inputs={"x": "float32"}, outputs={"y": "float32"}), function)


@pytest.mark.parametrize("finding", FINDINGS)
@pytest.mark.parametrize("requests", [WITH_ADDRESS, IN_ORDER])
async def test_a_leak_in_an_output_that_never_varied_is_not_sent(finding, requests):
    served = await extractor(finding, by_length)

    assert await served.serve(*PLAIN, duration_s=0) == "sent"
    assert await served.serve(*requests, duration_s=0) == "dropped"
    assert served.guard.is_dependent


@pytest.mark.parametrize("finding", FINDINGS)
async def test_a_sound_model_is_held_back_once(finding):
    served = await extractor(finding)

    assert await served.serve(*WITH_ADDRESS) == "checked"
    assert await served.serve(*WITH_ADDRESS) == "sent"


async def test_no_doubt_remains_once_every_output_has_varied():
    served = await extractor()
    assert served.guard.has_doubts

    await served.serve(*WITH_ADDRESS)

    assert not served.guard.has_doubts


async def test_large_outputs_are_compared_while_they_are_held(monkeypatch):
    served = await extractor(order=by_length)
    monkeypatch.setattr("unbatch.checking.threads.THREAD_COPY_BYTES", 0)
    calls = len(served.worker.batches)

    assert await served.serve(*PLAIN, duration_s=0) == "checked"
    assert len(served.worker.batches) == calls + 1
    assert await served.serve(*WITH_ADDRESS) == "dropped"


async def test_plenty_of_rows_that_showed_nothing_leave_a_doubt():
    served = await Served("texts", lambda text: ["".join(addresses(each)) for each in by_length(text)])
    for n in range(32):
        await served.serve([f"no address {n}"])
    assert served.guard.allows_sharing

    assert await served.serve(*WITH_ADDRESS) == "dropped"


async def test_a_lone_row_neither_waits_nor_ends_the_doubt():
    served = await extractor(order=by_length)

    assert await served.serve(["ann@x.org"]) == "sent"
    assert await served.serve(*WITH_ADDRESS) == "dropped"


async def test_one_value_at_every_length_shows_nothing_and_padding_is_not_news():
    def tag(ids):
        return np.where(ids == -1, 7, ids > 100)[::-1] if (ids > 100).any() else np.where(ids == -1, 7, 0)

    def model(ids):
        return {"first": ids[:, 0], "tags": tag(ids)}

    signature = signature_of(
        model,
        inputs={"ids": "int64[seq]"},
        outputs={"first": "int64", "tags": "int64[seq]"},
        pad={"ids": -1},
        example={"ids": [7, 21, 3, 50, 12, 9]},
    )
    served = await Served(signature, model)

    assert await served.serve([[1, 2]], [[3, 4, 5]], duration_s=0) == "sent"
    assert await served.serve([[1, 200, 3]], [[3, 4, 5]], [[6, 7, 8]]) == "dropped"


async def test_a_change_that_may_be_a_tie_is_not_sent_and_convicts_nobody():
    def model(x):
        return {"same": x, "flag": (x == 500) & (len(x) > 1)}

    signature = signature_of(model, inputs={"x": "float32"}, outputs={"same": "float32", "flag": "bool"})
    served = await Served(signature, model)

    assert await served.serve([500], [1], [2], [3]) == "dropped"
    assert not served.guard.is_dependent
    for x in range(10, 60):
        await served.serve([x])
    assert served.guard.allows_sharing


async def test_an_output_that_is_always_new_is_not_checked_for_ever(clock):
    def model(x):
        clock.now_s += 1
        return {"same": x, "day": np.full(len(x), len(fates))}

    fates = []
    signature = signature_of(model, inputs={"x": "float32"}, outputs={"same": "float32", "day": "int64"})
    served = await Served(signature, model)
    await served.settle()
    for _ in range(20):
        fates.append(await served.serve([1], [2], duration_s=0))

    assert fates == ["sent"] + ["checked"] * 4 + ["sent"] * 15


async def test_a_leak_at_another_parameter_value_is_not_sent():
    served = await with_parameters()

    assert await served.serve([1], [2], [3], duration_s=0) == "sent"
    assert await served.serve([1], [2], [3], window=2) == "dropped"
    assert served.guard.is_dependent


async def test_each_parameter_value_is_checked_once():
    served = await with_parameters()

    assert [await served.serve([1], [2], scale=3) for _ in range(2)] == ["checked", "sent"]


async def test_rows_beyond_the_samples_count_with_a_new_parameter_value():
    def model(x, *, least: int = 0):
        return (x * (x > least))[:: -1 if least else 1]

    served = await with_parameters(model)

    assert await served.serve(*[[x] for x in (1, 2, 3, 4, 500, 5, 6, 7, 8, 9)], least=100) == "dropped"


async def test_a_flood_of_parameter_values_takes_a_hundredth_of_the_time(clock):
    def model(x, *, scale: float = 1):
        clock.now_s += 0.01
        return scale * x

    served = await with_parameters(model)
    fates = [await served.serve([1], [2], scale=scale, duration_s=0) for scale in range(2, 200)]
    assert 8 <= fates.count("checked") < 25
    assert fates[-1] == "sent"

    await served.serve([1], duration_s=100)

    assert await served.serve([1], [2], scale=199) == "checked"


async def test_a_flood_of_parameter_values_pushes_out_only_its_own(monkeypatch):
    monkeypatch.setattr("unbatch.checking.doubts._MAX_PARAMETER_SETS", 3)
    served = await with_parameters()
    for scale in range(2, 8):
        await served.serve([1], [2], scale=scale)

    assert [await served.serve([1], [2], scale=scale) for scale in (1, 2, 5)] == ["sent", "sent", "checked"]


async def test_a_model_whose_every_choice_was_tried_is_in_no_doubt():
    def model(x, *, negate: bool = False, unit: Literal["m", "km"] = "m"):
        return x * (-1 if negate else 1) * len(unit)

    assert not (await with_parameters(model)).guard.has_doubts
    assert not (await Served("floats", lambda x: x)).guard.has_doubts


async def test_rounding_convicts_nobody():
    def model(x, *, seed: int = 0):
        scores = rounded(x @ WEIGHTS, 4e-3)
        return {"scores": scores, "label": scores.argmax(axis=1)}

    signature = signature_of(
        model, inputs={"x": "float32[8]"}, outputs={"scores": "float32[8]", "label": "int64"}
    )
    for seed, rows in itertools.product(range(1, 5), (2, 5, 20)):
        served = await Served(signature, model)
        await served.serve(np.random.default_rng(seed).normal(size=(rows, 8)), seed=seed)
        assert not served.guard.is_dependent


async def test_without_isolate_failures_every_output_must_vary():
    served = await extractor(isolate_failures=False)

    assert not served.guard.allows_sharing
    assert "'found'" in served.guard.unbatched_reason
