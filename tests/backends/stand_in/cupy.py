"""Enough of CuPy to run the real backend with no GPU, and as lazy as CUDA is allowed to be.

Work waits in its stream until that stream or the device is waited for. Until then new memory holds
rubbish, so a missing wait gives a wrong answer every time. As in CUDA, each thread has its own
current stream, and streams don't wait for each other.
"""

import os
import threading
import weakref
from types import SimpleNamespace

import numpy as np

RUBBISH = 0x55
VISIBLE_AT_START = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
_streams = []
_thread = threading.local()
_state = SimpleNamespace(is_ruined=False)


class Stream:
    def __init__(self, non_blocking=False):
        self._work = []
        _streams.append(self)

    def __enter__(self):
        _thread.stream = self
        return self

    def __exit__(self, *_):
        _thread.stream = _default_stream  # whatever it was before, as up to CuPy 14.2

    use = __enter__

    def queue(self, work):
        self._work.append(work)

    def synchronize(self):
        while self._work:
            self._work.pop(0)()
        if _state.is_ruined:
            raise RuntimeError("cudaErrorIllegalAddress: an illegal memory access was encountered")


_default_stream = Stream()


def _current_stream():
    return getattr(_thread, "stream", _default_stream)


class Device:
    def __init__(self, id=None):
        pass

    def use(self):
        pass

    def synchronize(self):
        for stream in _streams:  # oldest first, so work on the default stream overtakes a model's own
            stream.synchronize()


class ndarray:
    __array_ufunc__ = None
    device = Device()

    def __init__(self, memory):
        self._memory = memory
        self.shape, self.dtype = memory.shape, memory.dtype

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __add__(self, other):
        return _kernel(np.add, self, other)

    def __matmul__(self, other):
        if os.environ.get("STAND_IN_LACKS_CUBLAS"):
            raise ImportError("libcublas.so.12: cannot open shared object file")
        return _kernel(np.matmul, self, other)

    def __getitem__(self, index):
        return ndarray(self._memory[index])

    def reshape(self, *shape):
        return _kernel(lambda memory: memory.reshape(*shape), self)

    def set(self, array, stream=None):
        # It holds only the address of the host's memory, which its pool reuses once it is dropped.
        source = weakref.ref(array)
        (stream or _current_stream()).queue(lambda: source() is None or np.copyto(self._memory, source()))

    def get(self, stream=None, out=None, blocking=True):
        stream, out = stream or _current_stream(), _rubbish(self.shape, self.dtype) if out is None else out
        stream.queue(lambda: np.copyto(out, self._memory))
        if blocking:
            stream.synchronize()
        return out


def _rubbish(shape, dtype):
    memory = np.empty(shape, dtype)
    memory.reshape(-1).view(np.uint8)[:] = RUBBISH
    return memory


def _kernel(function, *arrays):
    like = function(*(np.zeros_like(array._memory) for array in arrays))
    result = empty(like.shape, like.dtype)
    _current_stream().queue(lambda: np.copyto(result._memory, function(*(each._memory for each in arrays))))
    return result


def empty(shape, dtype):
    return ndarray(_rubbish(shape, dtype))


def asarray(values):
    return ndarray(np.array(values))


def ones(shape, dtype):
    return asarray(np.ones(shape, dtype))


def concatenate(arrays):
    return _kernel(lambda *memories: np.concatenate(memories), *arrays)


def launch_stray_kernel():
    _current_stream().queue(lambda: setattr(_state, "is_ruined", True))


def _device_count():
    if not VISIBLE_AT_START:
        raise RuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return len(VISIBLE_AT_START.split(","))


def get_default_memory_pool():
    return SimpleNamespace(free_all_blocks=lambda: None)


get_default_pinned_memory_pool = get_default_memory_pool
cuda = SimpleNamespace(Device=Device, Stream=Stream, runtime=SimpleNamespace(getDeviceCount=_device_count))
