"""The CuPy backend waits for whatever the model has started, and gives each worker its own GPU."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import unbatch
from unbatch.backends import BackendUnavailable, open_backend
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch.workers.outputs import OutputReader


def on_the_current_stream(xp, work):
    return work()


def on_its_own_stream(xp, work):
    with xp.cuda.Stream(non_blocking=True):
        return work()


def on_another_thread(xp, work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(on_its_own_stream, xp, work).result()


def read(backend, spec, returned, rows):
    signature = Signature("m", {"x": TensorSpec.parse("int64")}, {"y": TensorSpec.parse(spec)})
    return [row.tolist() for row in OutputReader(signature, backend, {}).read(returned, rows, {}, None)["y"]]


@pytest.mark.parametrize("launch", [on_the_current_stream, on_its_own_stream, on_another_thread])
def test_outputs_are_read_only_once_they_are_computed(cupy_backend, launch):
    backend = open_backend(cupy_backend, worker_index=0)

    def doubled(values):
        x = backend.to_device(np.array(values))
        return launch(backend.xp, lambda: x + x)

    assert backend.to_host(doubled([[1, 2], [3, 4]])[:, ::-1]).tolist() == [[4, 2], [8, 6]]
    rows = doubled([[5, 6], [7, 8]])
    assert read(backend, "int64[k]", [rows[0], rows[1][:1]], rows=2) == [[10, 12], [14]]


@pytest.mark.parametrize("rows", [[[2**60 + 1], [], [3]], [[], []], [[2**60 + 1], [True]]])
def test_joining_rows_keeps_their_type(cupy_backend, rows):
    backend = open_backend(cupy_backend, worker_index=0)

    assert read(backend, "int64[k]", list(map(backend.xp.asarray, rows)), len(rows)) == rows


def test_a_missing_library_stops_start_up(stand_in, monkeypatch):
    monkeypatch.setenv("STAND_IN_LACKS_CUBLAS", "1")

    with pytest.raises(BackendUnavailable, match=r"libcublas.*cupy-cuda12x\[ctk\]"):
        open_backend("cupy", worker_index=0)


def test_a_fatal_error_shows_at_the_next_wait_and_is_beyond_recovery(stand_in):
    backend = open_backend("cupy", worker_index=0)
    x = backend.to_device(np.ones(1))
    backend.xp.launch_stray_kernel()

    with pytest.raises(RuntimeError, match="illegal"):
        backend.to_host(x)
    assert not backend.recover()


@pytest.mark.parametrize(("ruined", "works"), [(0, True), (1, False)])
def test_pytorch_is_checked_on_each_gpu_in_use_and_no_other(monkeypatch, ruined, works):
    def synchronize(device=0):
        if device == ruined:
            raise RuntimeError("CUDA error")

    cuda = SimpleNamespace(
        is_initialized=lambda: True,
        device_count=lambda: 2,
        memory_reserved=[0, 2**20].__getitem__,
        synchronize=synchronize,
        empty_cache=lambda: None,
    )
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))

    assert open_backend("numpy", worker_index=1).recover() is works


SEES = """
import cupy, unbatch

@unbatch.model(inputs=dict(x="int8"), outputs=dict(gpus="str"), backend="cupy", max_batch_size=1, workers=2)
class Sees:
    def __init__(self, {argument}):
        pass

    def __call__(self, x):
        return [cupy.VISIBLE_AT_START]
"""


@pytest.mark.parametrize(("argument", "seen"), [("xp", {"3", "GPU-a1"}), ("worker_index", {"3,GPU-a1"})])
async def test_each_worker_sees_one_gpu_from_its_first_import_unless_it_picks_its_own(
    stand_in, monkeypatch, tmp_path, argument, seen
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,GPU-a1")
    (tmp_path / "sees.py").write_text(SEES.format(argument=argument))

    async with unbatch.Engine(tmp_path / "sees.py") as engine:
        results = await asyncio.gather(*(engine.infer({"x": 0}) for _ in range(2)))

    assert {result["gpus"].item() for result in results} == seen
