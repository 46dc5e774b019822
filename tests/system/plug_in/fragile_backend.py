"""A plug-in backend whose device, like a CUDA context, stays broken until its process ends."""

from types import SimpleNamespace

import numpy as np


class FragileBackend:
    def __init__(self, worker_index):
        self.xp = SimpleNamespace(ndarray=np.ndarray, concatenate=np.concatenate, ruin_device=self._ruin)
        self._works = True

    def to_device(self, array):
        return self._copy(array)

    def to_host(self, value):
        return self._copy(value)

    def recover(self):
        return self._works

    def _ruin(self):
        self._works = False  # as with a kernel, the error shows only at the next copy

    def _copy(self, array):
        if not self._works:
            raise RuntimeError("an illegal memory access was encountered")
        return array.copy()
