"""A JSON output is compared as two: its floats, which may differ by rounding, and the text of the rest."""

import numpy as np

from unbatch.batching.unbatch import Outputs
from unbatch_client.wire.datatypes import Array


def floats_name(name: str) -> str:
    return f"{name} (floats)"


def split_json(name: str, texts: Array) -> Outputs:
    parts = [text.split_floats() for text in texts]
    return {
        name: np.array([rest for rest, _ in parts], object),
        floats_name(name): np.array([value for _, floats in parts for value in floats], float),
    }
