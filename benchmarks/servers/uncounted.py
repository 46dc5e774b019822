"""The `unbatch` command with its histograms turned into no-ops, to show what they cost.

A few plain additions per request are written inline, and remain.
"""

import sys

from unbatch.cli import main
from unbatch.engine.stats import Histogram

if __name__ == "__main__":
    assert callable(Histogram.observe)
    Histogram.observe = staticmethod(bool)  # type: ignore[assignment]  # cheaper than any Python function
    sys.exit(main())
