"""The built-in model: a small MLP that reads 8x8 handwritten digits.

scripts/train_digits.py trains it on Optical Recognition of Handwritten Digits (E. Alpaydin and
C. Kaynak, UCI Machine Learning Repository, CC BY 4.0).
"""

from pathlib import Path
from typing import Any

import numpy as np

import unbatch

WEIGHTS = Path(__file__).with_name("digits.npz")
MAX_INK = 16

_SEVEN = [
    [0, 2, 13, 16, 16, 16, 10, 0],
    [0, 1, 6, 5, 7, 16, 7, 0],
    [0, 0, 0, 0, 8, 14, 0, 0],
    [0, 0, 5, 9, 15, 13, 6, 0],
    [0, 0, 10, 16, 15, 10, 4, 0],
    [0, 0, 1, 15, 4, 0, 0, 0],
    [0, 0, 8, 13, 0, 0, 0, 0],
    [0, 0, 14, 7, 0, 0, 0, 0],
]


@unbatch.model(
    inputs={"pixels": "float32[64]"},
    outputs={"label": "int64", "probabilities": "float32[10]"},
    example={"pixels": np.ravel(_SEVEN)},
)
class Digits:
    def __init__(self, xp: Any) -> None:
        self.xp = xp
        with np.load(WEIGHTS) as weights:
            self.weights = {name: xp.asarray(array) for name, array in weights.items()}

    def __call__(self, pixels: Any) -> dict[str, Any]:
        xp, weights = self.xp, self.weights
        hidden = xp.maximum(pixels / MAX_INK @ weights["hidden"] + weights["hidden_bias"], 0)
        logits = hidden @ weights["output"] + weights["output_bias"]
        odds = xp.exp(logits - logits.max(axis=1, keepdims=True))
        return {"label": logits.argmax(axis=1), "probabilities": odds / odds.sum(axis=1, keepdims=True)}
