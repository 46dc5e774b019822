"""Running out of device memory, and a fatal CUDA error, for real. These tests need a GPU."""

import pytest

from tests.system.faults import (
    ONLY_FULL_BATCHES,
    FaultyServer,
    assert_memory_limit_is_learned,
    assert_only_the_guilty_fail,
    one_among,
)
from tests.system.models import RAISE, RUIN_DEVICE

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.skipif(not cupy.cuda.is_available(), reason="There is no GPU.")


@pytest.fixture
def server(tmp_path):
    with FaultyServer(tmp_path, "--backend", "cupy", *ONLY_FULL_BATCHES, 16) as server:
        yield server


def test_an_ordinary_error_costs_no_restart_and_retries_see_pristine_inputs(server):
    orders = one_among(16, RAISE, position=7)

    assert_only_the_guilty_fail(orders, server.call_together(orders))
    assert len(server.loaded_pids) == 1


def test_after_running_out_of_device_memory_the_parts_succeed_and_batches_stay_smaller(server):
    assert_memory_limit_is_learned(server)
    assert len(server.loaded_pids) == 1


def test_a_kernel_that_writes_to_an_illegal_address_fails_only_its_request(server):
    orders = one_among(16, RUIN_DEVICE, position=7)

    replies = server.call_together(orders)

    assert_only_the_guilty_fail(orders, replies)
    assert "illegal" in replies[7].text.lower()
    assert len(server.loaded_pids) == 3
