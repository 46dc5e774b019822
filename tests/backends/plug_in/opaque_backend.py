"""A backend whose arrays, like a GPU's, NumPy can neither read nor mix with its own."""

import types

import numpy as np


class OpaqueArray:
    __array_ufunc__ = None

    def __init__(self, hidden):
        self._hidden = hidden
        self.shape = hidden.shape

    def __array__(self, *_, **__):
        raise TypeError("An opaque array must be moved to the host first.")

    def __add__(self, other):
        return OpaqueArray(self._hidden + other._hidden)

    def __getitem__(self, index):
        return OpaqueArray(self._hidden[index])

    def reshape(self, *shape):
        return OpaqueArray(self._hidden.reshape(*shape))


class OpaqueBackend:
    def __init__(self, worker_index):
        self.xp = types.SimpleNamespace(
            ndarray=OpaqueArray,
            asarray=lambda array: OpaqueArray(np.array(array)),
            concatenate=lambda arrays: OpaqueArray(np.concatenate([array._hidden for array in arrays])),
            transfers=[],
        )

    def to_device(self, array):
        self.xp.transfers.append("in")
        return OpaqueArray(array.copy())

    def to_host(self, value):
        if not isinstance(value, OpaqueArray):
            return value
        self.xp.transfers.append("out")
        return value._hidden.copy()

    def recover(self):
        return True
