"""Recurrent models, each beside its twin that does the same sums on a state of zeros and keeps none."""

import numpy as np
from numpy.typing import NDArray

import unbatch

FEATURES, HIDDEN = 16, 256

_Floats = NDArray[np.float32]
_INPUTS, _OUTPUTS = {"x": f"float32[{FEATURES}]"}, {"y": "float32"}
_random = np.random.default_rng(0)
_FROM_X = _random.normal(0, 0.1, (FEATURES, 3 * HIDDEN)).astype(np.float32)
_FROM_H = _random.normal(0, 0.05, (HIDDEN, 3 * HIDDEN)).astype(np.float32)


def _gru_step(x: _Floats, h: _Floats) -> _Floats:
    given, kept = x @ _FROM_X, h @ _FROM_H
    reset, update = np.split(0.5 + 0.5 * np.tanh(given[:, HIDDEN:] + kept[:, HIDDEN:]), 2, axis=1)
    stepped: _Floats = update * h + (1 - update) * np.tanh(given[:, :HIDDEN] + reset * kept[:, :HIDDEN])
    return stepped


@unbatch.model(inputs=_INPUTS, outputs=_OUTPUTS, state={"h": f"float32[{HIDDEN}]"})
def gru(x: _Floats, h: _Floats) -> dict[str, _Floats]:
    h = _gru_step(x, h)
    return {"y": h.mean(axis=1), "h": h}


@unbatch.model(inputs=_INPUTS, outputs=_OUTPUTS)
def gru_stateless(x: _Floats) -> dict[str, _Floats]:
    return {"y": _gru_step(x, np.zeros((len(x), HIDDEN), np.float32)).mean(axis=1)}


@unbatch.model(inputs=_INPUTS, outputs=_OUTPUTS, state={"total": "float32"})
def running(x: _Floats, total: _Floats) -> dict[str, _Floats]:
    total = total + x.sum(axis=1)
    return {"y": total, "total": total}


@unbatch.model(inputs=_INPUTS, outputs=_OUTPUTS)
def running_stateless(x: _Floats) -> dict[str, _Floats]:
    return {"y": x.sum(axis=1)}
