import numpy as np
import pytest

from tests.checking import behaviours


class Clock:
    """Only models move it."""

    now_s = 0

    def monotonic(self):
        return self.now_s

    def taking(self, fixed_s, row_s=0):
        def model(x):
            self.now_s += fixed_s + row_s * len(x)
            return x

        return model


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in ("start_up", "trials", "watch", "doubts"):
        monkeypatch.setattr(f"unbatch.checking.{module}.time", clock)
    return clock


@pytest.fixture(autouse=True)
def seeded_models():
    behaviours.random.bit_generator.state = np.random.default_rng(2).bit_generator.state


@pytest.fixture
def no_swallowed_errors(caplog):
    yield
    assert not [record for record in caplog.get_records("call") if record.exc_info]
