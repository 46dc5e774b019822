"""The `unbatch` command with its metrics turned into no-ops, to show what they cost."""

import sys

from unbatch.cli import main
from unbatch.engine.stats import Histogram, Stats

if __name__ == "__main__":
    assert callable(Histogram.observe) and callable(Stats.count_successes)
    Histogram.observe = staticmethod(lambda *_: None)  # type: ignore[assignment]
    Stats.count_successes = staticmethod(lambda *_: None)  # type: ignore[assignment]
    sys.exit(main())
