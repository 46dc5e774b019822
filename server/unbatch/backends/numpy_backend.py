import sys
from typing import Any

import numpy as np

from unbatch_client.wire.datatypes import Array

DLPACK_CPU, DLPACK_CUDA = 1, 2


class NumpyBackend:
    xp: Any = np

    def to_device(self, array: Array) -> Array:
        return array

    def to_host(self, value: Any) -> Any:
        return value if isinstance(value, np.ndarray) else read_foreign(value)

    def recover(self) -> bool:
        # A model may use a GPU through PyTorch, whose context a fatal CUDA error also ruins.
        torch = sys.modules.get("torch")
        if torch and torch.cuda.is_initialized():
            try:
                for device in range(torch.cuda.device_count()):
                    if torch.cuda.memory_reserved(device):  # touching another GPU would take memory there
                        torch.cuda.synchronize(device)
                torch.cuda.empty_cache()
            except RuntimeError:
                return False
        return True


def read_foreign(value: Any) -> Any:
    """Another library's array, on any device, as a NumPy array. Anything else passes through."""
    if hasattr(value, "detach"):  # PyTorch exports neither a tensor that tracks gradients nor bfloat16
        value = value.detach().cpu()
        return (value.float() if "bfloat16" in str(value.dtype) else value).numpy()
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        is_on_host = value.__dlpack_device__()[0] == DLPACK_CPU
        return np.from_dlpack(value) if is_on_host else np.from_dlpack(value, device="cpu")
    return value
