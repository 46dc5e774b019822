"""--verify fails on wrong answers, and only on those."""

import numpy as np
import pytest

from unbatch_client.load.verify import Verifier

BATCHED = "--concurrency 8 --verify --samples 16 --parameter sleep_s=0.002"


@pytest.mark.parametrize("encoding", ["binary", "json"])
def test_swapped_rows_fail(load, encoding):
    outcome = load(f"{BATCHED} --parameter fault=swap --encoding {encoding}")

    assert outcome.exit_code == 1
    assert outcome.results["errors_by_kind"]["wrong_answer"] > 0
    assert "That is the answer to input" in outcome.printed


def test_rounding_that_depends_on_the_batch_passes_unless_the_tolerance_is_zero(load):
    assert load(f"{BATCHED} --parameter fault=round").exit_code == 0
    assert load(f"{BATCHED} --parameter fault=round --tolerance 0").exit_code == 1


def test_a_sound_model_with_padding_and_strings_passes(load):
    outcome = load("--model mixed --concurrency 8 --verify --samples 32 --dim seq=1:9")

    assert (outcome.exit_code, outcome.results["errors"]) == (0, 0)
    assert f"All {outcome.results['requests']:,} answers matched" in outcome.printed


@pytest.mark.parametrize(("fault", "cause"), [("noise", "repeats itself"), ("constant", "the same answer")])
def test_a_check_that_could_tell_nothing_is_refused(load, fault, cause):
    outcome = load(f"{BATCHED} --parameter fault={fault}")

    assert outcome.exit_code == 2
    assert cause in outcome.printed


@pytest.mark.parametrize(
    ("alone", "loaded", "is_same"),
    [
        ([np.nan, np.inf, 1.0], [np.nan, np.inf, 1.0], True),
        ([1e-9, 1.0, 2.0], [-1e-7, 1.0, 2.0], True),
        ([1e-9, 2e-9], [2e-9, 1e-9], False),
        ([-1e9, 1.0, 2.0], [-1e9, 2.0, 1.0], False),
        ([1.0], [np.nan], False),
        ([1.0], [1.0, 1.0], False),
        ([10**12], [10**12 + 1], False),
    ],
)
def test_the_tolerance_follows_the_size_of_the_values(alone, loaded, is_same):
    difference = Verifier([{"y": np.array(alone)}], None).difference(0, {"y": np.array(loaded)})

    assert (difference is None) == is_same
