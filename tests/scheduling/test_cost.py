import random

import pytest

from unbatch.scheduling.cost import CostModel


def teach(model, fixed_s, per_element_s, batches=50):
    rng = random.Random(0)
    for _ in range(batches):
        size = rng.randint(1, 64)
        model.observe(size, (fixed_s + per_element_s * size) * rng.uniform(1, 1.05))
    return model


@pytest.mark.parametrize(("fixed_s", "per_element_s"), [(10e-3, 0.02e-3), (2e-3, 0.1e-3), (0.2e-3, 0.5e-3)])
def test_learns_the_cost_of_any_size(fixed_s, per_element_s):
    model = teach(CostModel(), fixed_s, per_element_s)

    for size in (1, 16, 64):
        true_s = fixed_s + per_element_s * size
        assert model.expected_s(size) == pytest.approx(true_s, rel=0.1)
        assert model.at_best_s(size) < true_s < model.at_worst_s(size)


def test_one_slow_batch_changes_almost_nothing():
    model = teach(CostModel(), 0.01, 0.001)
    model.observe(16, 5.0)

    assert model.expected_s(16) == pytest.approx(0.026, rel=0.05)


def test_a_slow_first_batch_is_not_believed():
    model = CostModel()
    model.observe(1, 3.0)
    assert model.at_best_s(1) == 0

    model.observe(1, 0.01)
    assert model.expected_s(1) == pytest.approx(0.01, rel=0.05)


@pytest.mark.parametrize("factor", [0.1, 0.5, 1.2, 2, 10])
def test_follows_a_lasting_change(factor):
    model = teach(CostModel(), 0.01, 0.001)
    teach(model, 0.01 * factor, 0.001 * factor, batches=15)

    assert model.expected_s(32) == pytest.approx(0.042 * factor, rel=0.15)
