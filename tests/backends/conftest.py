import importlib.util
import sys
from pathlib import Path

import pytest

HAS_GPU = bool(importlib.util.find_spec("cupy") and importlib.import_module("cupy").cuda.is_available())
ON_A_GPU = pytest.param("cupy", marks=pytest.mark.skipif(not HAS_GPU, reason="no GPU"))


@pytest.fixture(autouse=True)
def plug_in_is_installed(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).with_name("plug_in"))


@pytest.fixture
def stand_in(monkeypatch):
    """Has `import cupy` find the asynchronous stand-in, here and in workers."""
    monkeypatch.syspath_prepend(Path(__file__).with_name("stand_in"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    real = {name: sys.modules.pop(name) for name in ("cupy", "cupyx") if name in sys.modules}
    yield
    for name in ("cupy", "cupyx"):
        sys.modules.pop(name, None)
    sys.modules.update(real)


def choose_backend(request):
    if request.param == "stand-in":
        request.getfixturevalue("stand_in")
        return "cupy"
    return request.param


backend = pytest.fixture(choose_backend, params=["numpy", "opaque", "stand-in", ON_A_GPU])
cupy_backend = pytest.fixture(choose_backend, params=["stand-in", ON_A_GPU])
