"""Which changes on disk make a replacement worker another version. Each load here stands for a worker."""

import mmap
import os
import sys
import tempfile
import time
import types
from pathlib import Path

import numpy as np
import onnx
import pytest

from unbatch.workers.files import FileRecorder, KnownFiles

FILE_CLOCK_TICK_S = 0.011


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("model"))


def write(path, content):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(content)


def changes(change, *, load=lambda: None, warm_up=lambda: None, arguments=()):
    """The names of the files that a worker started after `change` finds to differ."""

    def worker():
        recorder = FileRecorder()
        recorder.start()
        time.sleep(FILE_CLOCK_TICK_S)
        _model = load()
        recorder.end_loading(arguments)
        warm_up()
        sys.modules.pop("users_model", None)
        return recorder.finish()

    known = KnownFiles()
    known.add(worker())
    change()
    return [os.path.relpath(path) for path in known.changed_in(worker())]


@pytest.mark.parametrize("size", [1, 2**21])
@pytest.mark.parametrize("when", ["load", "warm_up"])
def test_a_file_that_python_read(size, when):
    write("w", b"1" * size)

    assert changes(lambda: write("w", b"2" * size), **{when: Path("w").read_bytes}) == ["w"]


def test_a_newer_checkpoint():
    write("runs/1", b"1")

    found = changes(lambda: write("runs/2", b"2"), load=lambda: max(Path("runs").iterdir()).read_bytes())

    assert found == ["runs/2"]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux lists mapped files.")
def test_a_file_that_is_only_mapped():
    write("w", b"1")
    with open("w", "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ):
        assert changes(lambda: write("w", b"2")) == ["w"]


@pytest.mark.parametrize("code", ['load("net/w.safetensors")', "HERE / 'net' / name", 'environ["NET"]'])
def test_weights_that_the_code_names(code, monkeypatch):
    monkeypatch.setenv("NET", "net")
    write("users_model.py", code.encode())
    names = ["net/w.safetensors", "net/notes.txt", "other.safetensors"]

    def load():
        sys.modules["users_model"] = module = types.ModuleType("users_model")
        module.__file__ = os.path.abspath("users_model.py")

    for name in names:
        write(name, b"1")
    assert changes(lambda: [write(name, b"2") for name in names], load=load) == names[:1]


def test_files_that_arguments_name_and_weights_beside_a_config():
    names = ["hub/w.safetensors", "trees", "calls.log"]
    for name in [*names, "hub/config.json"]:
        write(name, b"1")

    found = changes(
        lambda: [write(name, b"2") for name in names],
        load=Path("hub/config.json").read_bytes,
        arguments=["trees", "calls.log", 3, "a\0b", "x" * 5000],
    )

    assert found == names[:2]


def test_an_onnx_graphs_external_data():
    weights = onnx.numpy_helper.from_array(np.ones(1000, np.float32), "w")
    graph = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], [weights]))
    onnx.save(graph, "g.onnx", save_as_external_data=True, location="tensors")

    assert changes(lambda: write("tensors", bytes(4000)), arguments=["g.onnx"]) == ["tensors"]


def test_no_other_file_raises_an_alarm():
    def load():
        write("starts", Path("starts").read_bytes() + b"+")
        with tempfile.NamedTemporaryFile(dir=".", delete=False) as draft:
            draft.write(Path("state").read_bytes() + b"+")
        os.replace(draft.name, "state")
        os.system("echo $$ > by_a_child")
        for path in map(Path, ["by_a_child", "same", "/proc/uptime", ".cache/kernel"]):
            if path.exists():
                path.read_bytes()

    def change():
        write("same", b"1")
        write("switch", b"2")
        write(".cache/kernel", b"2")

    for name in ("starts", "state", "same", "switch"):
        write(name, b"1")
    assert changes(change, load=load, warm_up=lambda: [Path("switch").read_bytes() for _ in "12"]) == []
