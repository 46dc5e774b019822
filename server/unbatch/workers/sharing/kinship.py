"""Guesses which libraries a target needs, without running it. A wrong guess costs only memory."""

import ast
import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from unbatch.models.targets import is_file_target, split_target

# Every worker has these already. pickle is left out, as it imports whatever its data names.
_NOT_LIBRARIES = {*sys.stdlib_module_names, "__main__", "numpy", "unbatch", "unbatch_client"} - {"pickle"}
_MOST_PICKLE_BYTES = 2**16  # reading more would hold up the event loop


def own_package(target: str | bytes) -> str:
    """That of a package.module:attr target. It is the user's code, even if it is installed."""
    if isinstance(target, bytes) or is_file_target(target):
        return ""
    package = split_target(target)[0].partition(".")[0]
    return package if package.isidentifier() else ""


def named_libraries(target: str | bytes, source: bytes | None) -> frozenset[str]:
    """The packages that a target's file imports, and the files beside it that it imports."""
    return frozenset(_names_in(target, source)) - _NOT_LIBRARIES


def _names_in(target: str | bytes, source: bytes | None) -> Iterator[str]:
    if isinstance(target, bytes):  # pickled by this program, which has imported what it refers to
        import pickletools  # not needed on the command line

        with contextlib.suppress(ValueError):  # at the cut
            for _, value, _ in pickletools.genops(target[:_MOST_PICKLE_BYTES]):
                if isinstance(value, str) and value in sys.modules:
                    yield value.partition(".")[0]
    elif (place := split_target(target)[0]).endswith(".onnx"):
        yield "onnxruntime"
    elif place.endswith(".py"):
        yield from _imported_by(Path(place), source, seen=set())
    elif package := own_package(target):
        files = (Path(folder, place.replace(".", "/") + ".py") for folder in ["", *sys.path])
        file = next(filter(os.path.isfile, files), None)
        yield from _imported_by(file, None, seen=set()) if file else [package]


def _imported_by(file: Path, source: bytes | None, seen: set[Path]) -> Iterator[str]:
    seen.add(file)
    with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError):  # the worker will say so
        for name in _import_statements(source or file.read_bytes()):
            if not (beside := file.with_name(f"{name}.py")).is_file():
                yield name
            elif beside not in seen:
                yield from _imported_by(beside, None, seen)


def _import_statements(source: bytes) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names):
                yield from (each.name.partition(".")[0] for each in names)
            case ast.ImportFrom(str(module)):
                yield module.partition(".")[0]
