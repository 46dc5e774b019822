"""Measures how far apart two arrays of floats are."""

import math

import numpy as np

from unbatch_client.wire.datatypes import Array


def magnitude(values: Array) -> float:
    """The largest absolute value that is finite."""
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def float_difference(ours: Array, theirs: Array, least_magnitude: float = 0.0) -> float:
    """The largest gap between two arrays of one shape, as a share of their magnitude, from 0 to 1.

    A NaN or an infinity matches only its like.
    """
    with np.errstate(all="ignore"):
        differs = ours != theirs
        if not differs.any():
            return 0
        differs &= ~(np.isnan(ours) & np.isnan(theirs))
        gap = float(np.abs(ours[differs].astype(float) - theirs[differs].astype(float)).max(initial=0))
    if not math.isfinite(gap):
        return 1
    return gap and min(gap / max(magnitude(ours), magnitude(theirs), least_magnitude), 1)
