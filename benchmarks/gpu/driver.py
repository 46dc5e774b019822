"""Asks NVIDIA's driver which GPU there is, and so which build of CuPy fits. It needs nothing installed."""

import ctypes
from typing import NamedTuple

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # the numbers of these attributes in cuda.h
_OLDEST_CAPABILITY_FOR_CUDA_13 = (7, 5)  # a new driver still runs a V100, but CUDA 13's libraries don't


class NoGpu(Exception):
    """The message says what is missing."""


class Gpu(NamedTuple):
    name: str
    cuda: tuple[int, int]  # the newest version that the driver supports
    capability: tuple[int, int]

    def __str__(self) -> str:
        return f"{self.name}, with a driver for CUDA {self.cuda[0]}.{self.cuda[1]}"

    @property
    def extra(self) -> str:
        """The extra of Unbatch that installs CuPy for it."""
        if self.cuda < (12, 0):
            raise NoGpu(f"The GPU is {self}, but CuPy needs CUDA 12 or later. Update the driver.")
        is_new = self.cuda >= (13, 0) and self.capability >= _OLDEST_CAPABILITY_FOR_CUDA_13
        return "cuda13" if is_new else "cuda12"


def first_gpu(library: str = "libcuda.so.1") -> Gpu:
    """The GPU that a model with one worker runs on."""
    try:
        driver = ctypes.CDLL(library)
    except OSError as error:
        raise NoGpu(f"There is no NVIDIA driver here ({error}).") from None

    def call(function: str, *arguments: object) -> None:
        if status := getattr(driver, function)(*arguments):
            text = ctypes.c_char_p(b"an unknown error")
            driver.cuGetErrorString(status, ctypes.byref(text))
            reason = f"{function} gave {status}, {(text.value or b'').decode()}"
            raise NoGpu(f"NVIDIA's driver offers no GPU ({reason}). See nvidia-smi and CUDA_VISIBLE_DEVICES.")

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        call(function, ctypes.byref(answer), *arguments)
        return answer.value

    call("cuInit", 0)
    device, version = ask("cuDeviceGet", 0), ask("cuDriverGetVersion")  # 12040 is 12.4
    name = ctypes.create_string_buffer(256)
    call("cuDeviceGetName", name, len(name), device)
    major, minor = (ask("cuDeviceGetAttribute", at, device) for at in (_CAPABILITY_MAJOR, _CAPABILITY_MINOR))
    return Gpu(name.value.decode(), (version // 1000, version % 1000 // 10), (major, minor))
