"""Works out which files native code has read, as ONNX Runtime and safetensors do without Python seeing.

They are the files that are still mapped into memory, and the weights that the model names.
"""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from unbatch.workers.modules import file_of, is_installed

_WEIGHTS = re.compile(
    r"\.(safetensors|onnx|ort|pt|pt2|pth|ckpt|bin|gguf|h5|hdf5|keras|pb|tflite|engine|plan|ubj|cbm|model|faiss)$"
    r"|model\.(json|txt)$"  # XGBoost's and LightGBM's
)
_RECORD_SUFFIXES = (".log", ".jsonl", ".csv", ".db", ".sqlite", ".sqlite3")  # a model adds to these
_QUOTED_NAME = re.compile(r"""(?<=["'])[\w./-]*\w/?(?=["'])""")
_MAX_FOLDER_ENTRIES = 1000  # a larger folder holds data, and not a model
# An ONNX graph names each file of external data in a protobuf entry with the key "location".
_EXTERNAL_DATA = re.compile(rb"\n\x08location\x12([\x01-\x7f])")
_MAX_GRAPH_BYTES = 2**25  # a larger one holds its own weights


def mapped_files() -> set[str]:
    """Those that this process can't write through. Only Linux lists them."""
    try:
        lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    except OSError:
        return set()
    mappings = [fields for line in lines if len(fields := line.split(maxsplit=5)) == 6]
    return {path for _, access, *_, path in mappings if path.startswith("/") and access != "rw-s"}


def named_files(arguments: Iterable[object], modules: Iterable[object], read: Iterable[str]) -> set[str]:
    """Files that `arguments` name, and weights that they or the user's `modules` point to.

    `read` is what Python opened. Hugging Face's libraries keep weights beside a config.json.
    """
    given = {os.fspath(each) for each in arguments if isinstance(each, str | Path)}
    folders = {os.path.dirname(path) for path in read if path.endswith("/config.json")}
    files = {path for path in given if os.path.isfile(path) and not path.endswith((".py", *_RECORD_SUFFIXES))}
    for place in given.union(folders, *map(_places_named_in, modules)):
        files.update(filter(_WEIGHTS.search, [place, *_files_in(place)]))
    files.update(*[_external_data(path) for path in files if path.endswith(".onnx")])
    return set(map(os.path.abspath, files))


def _places_named_in(module: object) -> Iterator[str]:
    """What its strings would be as paths: from the working folder, from its own, or in the environment."""
    path = file_of(module)
    if path and path.endswith(".py") and not is_installed(path):
        with contextlib.suppress(OSError):
            for name in set(_QUOTED_NAME.findall(Path(path).read_text(errors="replace"))):
                yield os.environ.get(name, name)
                yield os.path.join(os.path.dirname(path), name)


def _files_in(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return [entry.path for entry in itertools.islice(entries, _MAX_FOLDER_ENTRIES)]
    except (OSError, ValueError):
        return []


def _external_data(graph_path: str) -> Iterator[str]:
    with contextlib.suppress(OSError):
        if os.path.isfile(graph_path) and os.path.getsize(graph_path) <= _MAX_GRAPH_BYTES:
            graph = Path(graph_path).read_bytes()
            for entry in _EXTERNAL_DATA.finditer(graph):
                name = graph[entry.end() : entry.end() + ord(entry[1])]
                if b"\0" not in name:
                    yield os.path.join(os.path.dirname(graph_path), os.fsdecode(name))
