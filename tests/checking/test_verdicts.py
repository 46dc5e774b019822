from typing import Literal

import numpy as np
import pytest

from tests.checking.behaviours import CASES, SIGNATURES, VECTOR, places, random, require
from tests.checking.inline import InlineWorker, signature_of
from unbatch.checking.differences import DifferenceMeter
from unbatch.checking.independence import Finding, IndependenceCheck
from unbatch.checking.trials import Trials
from unbatch.models.settings import ModelSettings
from unbatch_client.wire.datatypes import DATATYPES

SOUND, UNSOUND = CASES[Finding.INDEPENDENT], CASES[Finding.DEPENDENT]


async def check(signature, function, **settings):
    """The verdict, and the batches that the model was given."""
    worker = InlineWorker(signature, function)
    verdict = await IndependenceCheck(Trials(worker, signature, ModelSettings(**settings))).on_made_up_rows()
    return verdict, worker.batches


@pytest.mark.parametrize(
    ("kind", "function", "expected"),
    [
        pytest.param(kind, function, finding, id=f"{kind}: {name}")
        for finding, kinds in CASES.items()
        for kind, functions in kinds.items()
        for name, function in functions.items()
    ],
)
async def test_finding(kind, function, expected):
    verdict, _ = await check(SIGNATURES[kind], function)

    assert verdict.finding is expected, verdict


@pytest.mark.parametrize(
    "function",
    [lambda x: random.integers(2, size=len(x)), lambda x: require(random.random() > 0.3, x[:, 0])],
    ids=["coin flip", "fails now and then"],
)
async def test_chance_is_not_called_dependence(function):
    findings = {(await check(SIGNATURES["labels"], function, max_batch_size=2))[0].finding for _ in range(10)}

    assert Finding.INDEPENDENT in findings
    assert Finding.DEPENDENT not in findings


def with_options(leaks):
    def model(x, *, centre: bool = False, norm: Literal["none", "l1", "l2"] = "none", top: int | None = None):
        return x - x.mean(axis=0) if leaks(centre, norm) else x

    return signature_of(model, **VECTOR, outputs={"y": "float32[8]"}), model


@pytest.mark.parametrize("guilty", [(True, "none"), (False, "l2"), (True, "l1")])
async def test_each_value_of_a_bool_or_literal_is_tried(guilty):
    verdict, _ = await check(*with_options(lambda *values: values == guilty))

    assert verdict.finding is Finding.DEPENDENT
    assert "centre={}, norm={!r}".format(*guilty) in verdict.reason


async def test_a_value_that_the_model_refuses_is_passed_over():
    verdict, _ = await check(*with_options(lambda _, norm: require(norm != "l1", False)))

    assert verdict.finding is Finding.INDEPENDENT


@pytest.mark.parametrize(("kind", "name"), [("floats", "matrix product"), ("padded", "masked mean")])
async def test_a_good_model_runs_few_batches_and_one_is_full(kind, name):
    _, batches = await check(SIGNATURES[kind], SOUND[kind][name])

    assert len(batches) <= 12
    assert max(batch.rows for batch in batches) == 64


@pytest.mark.parametrize(("fixed_s", "row_s", "largest"), [(0.5, 0, 64), (0, 0.125, 16)])
async def test_a_slow_model_is_tried_at_the_size_that_takes_two_seconds(clock, fixed_s, row_s, largest):
    verdict, batches = await check(SIGNATURES["floats"], clock.taking(fixed_s, row_s))

    assert verdict.finding is Finding.INDEPENDENT
    assert max(batch.rows for batch in batches) == largest
    assert clock.now_s <= 4


@pytest.mark.parametrize(
    "limits",
    [
        {"max_batch_size": 2},
        {"max_batch_elements": 70},
        {"allowed_batch_sizes": [3], "max_batch_elements": 100},
    ],
)
@pytest.mark.parametrize(("kind", "name"), [("padded", "unmasked mean"), ("ragged", "sums across rows")])
async def test_a_leak_is_found_within_the_limits_of_a_batch(kind, name, limits):
    verdict, batches = await check(SIGNATURES[kind], UNSOUND[kind][name], **limits)

    assert verdict.finding is Finding.DEPENDENT
    settings = ModelSettings(**limits)
    for batch in batches:
        elements = batch.lengths.sum() if kind == "ragged" else batch.rows * batch.lengths.max()
        assert batch.rows in (settings.allowed_batch_sizes or range(1, settings.max_rows + 1))
        assert elements <= (settings.max_batch_elements or elements)


async def test_filler_that_changes_an_answer_is_found():
    verdict, _ = await check(
        SIGNATURES["floats"], lambda x: x + 99 * places(x)[:, None], allowed_batch_sizes=[4]
    )

    assert verdict.finding is Finding.DEPENDENT


@pytest.mark.parametrize(("type_name", "ulp"), [("float16", 2**-10), ("bfloat16", 2**-7)])
def test_the_last_bit_of_a_narrow_float_is_negligible(type_name, ulp):
    one, above = ({"y": np.array([value], DATATYPES[type_name].dtype)} for value in (1, 1 + ulp))
    meter = DifferenceMeter("y", DATATYPES[type_name], [one])

    assert 0 < meter.difference(one, above) <= meter.negligible
