"""CuPy: one copy to the device and one back per tensor, through pinned memory.

The model's work may be on any stream: its own, another library's, or another thread's default.
So each upload is complete before the model starts, and the whole device is waited for before
anything is read back.
"""

from typing import Any

from unbatch.backends import BackendUnavailable
from unbatch.backends.numpy_backend import DLPACK_CUDA, read_foreign
from unbatch_client.wire.datatypes import Array

_INSTALL = (
    "It needs an NVIDIA GPU, its driver, and CuPy with CUDA's libraries: pip install cupy-cuda12x[ctk] or "
    "cupy-cuda13x[ctk] (this package's cuda12 and cuda13 extras). Or use --backend numpy."
)


class CupyBackend:
    def __init__(self, worker_index: int) -> None:
        try:
            import cupy
            import cupyx

            cupy.cuda.Device(worker_index % cupy.cuda.runtime.getDeviceCount()).use()
            # NVRTC and cuBLAS are loaded at their first use, which should not be a caller's request.
            square = cupy.ones((2, 2), "float32")
            ((square + square) @ square).get()
        except Exception as error:
            raise BackendUnavailable(f"The cupy backend can't start ({error}). {_INSTALL}") from None
        self.xp: Any = cupy
        self._empty_pinned = cupyx.empty_pinned  # pooled, so it is cheap after the first batches

    def to_device(self, array: Array) -> Any:
        pinned = self._empty_pinned(array.shape, array.dtype)
        pinned[...] = array
        on_device = self.xp.empty(array.shape, array.dtype)
        on_device.set(pinned)
        self.synchronize()  # also because the pool may reuse `pinned` once we return
        return on_device

    def to_host(self, value: Any) -> Any:
        if not isinstance(value, self.xp.ndarray):
            is_on_gpu = hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == DLPACK_CUDA
            if hasattr(value, "detach") or not is_on_gpu:
                return read_foreign(value)
            value = self.xp.from_dlpack(value)
        value.device.synchronize()
        pinned = self._empty_pinned(value.shape, value.dtype)
        value.get(out=pinned, blocking=True)
        return pinned

    def synchronize(self) -> None:
        self.xp.cuda.Device().synchronize()

    def recover(self) -> bool:
        try:
            # After an illegal address or the like, every call in this process fails, this one too.
            self.synchronize()
            self.xp.get_default_memory_pool().free_all_blocks()
            self.xp.get_default_pinned_memory_pool().free_all_blocks()
        except RuntimeError:
            return False
        return True
