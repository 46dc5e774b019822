"""The `unbatch` command with its metrics turned into no-ops, to show what they cost."""

import sys

from unbatch.cli import main
from unbatch.engine.stats import Histogram, Stats

if __name__ == "__main__":
    assert callable(Histogram.observe) and callable(Stats.record_reply)
    # These take the same arguments, and cost less than any Python function.
    Histogram.observe = staticmethod(bool)  # type: ignore[assignment]
    Stats.record_reply = staticmethod(max)  # type: ignore[assignment]
    sys.exit(main())
