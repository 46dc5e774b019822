"""CuPy: one copy to the device and one back per tensor, through pinned memory, on the worker's stream."""

from typing import Any

from unbatch.backends import BackendUnavailable
from unbatch.backends.numpy_backend import DLPACK_CUDA, read_foreign
from unbatch_client.wire.datatypes import Array

_INSTALL = (
    "It needs an NVIDIA GPU, its driver, and CuPy for your CUDA version: pip install cupy-cuda12x or "
    "cupy-cuda13x (this package's cuda12 and cuda13 extras). Or use --backend numpy."
)


class CupyBackend:
    def __init__(self, worker_index: int) -> None:
        try:
            import cupy
            import cupyx

            cupy.cuda.Device(worker_index % cupy.cuda.runtime.getDeviceCount()).use()
        except (ImportError, RuntimeError, ZeroDivisionError) as error:
            raise BackendUnavailable(f"The cupy backend can't start ({error}). {_INSTALL}") from None
        self.xp: Any = cupy
        self._empty_pinned = cupyx.empty_pinned  # pooled, so it is cheap after the first batches
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._stream.use()

    def to_device(self, array: Array) -> Any:
        pinned = self._empty_pinned(array.shape, array.dtype)
        pinned[...] = array
        on_device = self.xp.empty(array.shape, array.dtype)
        on_device.set(pinned, stream=self._stream)
        # The pool may reuse `pinned` once we return, and another library may read on another stream.
        self._stream.synchronize()
        return on_device

    def to_host(self, value: Any) -> Any:
        if not isinstance(value, self.xp.ndarray):
            is_on_gpu = hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == DLPACK_CUDA
            if hasattr(value, "detach") or not is_on_gpu:
                return read_foreign(value)
            value = self.xp.from_dlpack(value)
        pinned = self._empty_pinned(value.shape, value.dtype)
        value.get(stream=self._stream, out=pinned, blocking=True)
        return pinned

    def recover(self) -> bool:
        try:
            # After an illegal address or the like, every call in this process fails, this one too.
            self.xp.cuda.Device().synchronize()
            self.xp.get_default_memory_pool().free_all_blocks()
            self.xp.get_default_pinned_memory_pool().free_all_blocks()
        except RuntimeError:
            return False
        return True
