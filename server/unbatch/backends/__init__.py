"""Where a model's arrays live. A backend runs inside a worker."""

from typing import Any, Protocol

from unbatch_client.wire.datatypes import Array

ENTRY_POINT_GROUP = "unbatch.backends"


class Backend(Protocol):
    """A plug-in's entry point is called with the worker's index, and returns one of these.

    If its device works asynchronously, it also has `synchronize()`, which waits for all work in
    progress. That is called when the model returns, before its outputs are touched.
    """

    xp: Any
    """The array module that a model's __init__ is given. It has at least `ndarray` and `concatenate`."""

    def to_device(self, array: Array) -> Any:
        """An array that the model may read and write. `array` stays as it is for as long as it is held."""

    def to_host(self, value: Any) -> Any:
        """A model's output as a NumPy array. Lists and other plain values pass through."""

    def recover(self) -> bool:
        """Called after a batch fails. Frees what it can, and says whether the device still works."""


class BackendUnavailable(Exception):
    """The message says what to install."""


def open_backend(name: str, worker_index: int) -> Backend:
    if name == "numpy":
        from unbatch.backends.numpy_backend import NumpyBackend

        return NumpyBackend()
    if name == "cupy":
        from unbatch.backends.cupy_backend import CupyBackend

        return CupyBackend(worker_index)

    from importlib.metadata import entry_points  # slow to import

    plug_ins = entry_points(group=ENTRY_POINT_GROUP)
    if name not in plug_ins.names:
        known = ", ".join(["numpy", "cupy", *sorted(plug_ins.names)])
        raise BackendUnavailable(f"There is no backend {name!r}. Install its package, or use one of {known}.")
    backend: Backend = plug_ins[name].load()(worker_index)
    return backend
