"""Runs a model's file, so that it works as it would when imported, or as the script that it came from."""

import ast
import importlib
import importlib.util
import re
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType


class TextLoader(SourceFileLoader):
    """Loads a module from this text, whatever is on disk or in the bytecode cache."""

    def __init__(self, name: str, path: str, text: bytes) -> None:
        super().__init__(name, path)
        self._text = text

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self._text, self.path)


def import_file(path: Path, source: bytes) -> ModuleType:
    """Imports a file from `source`, its text. Cached bytecode would miss an edit made within a second."""
    imports = [node for node in ast.walk(ast.parse(source, path)) if isinstance(node, ast.ImportFrom)]
    # Only relative imports make it part of a package, whose __init__.py must then run as well.
    folders = list(path.parents[: max((node.level for node in imports), default=0)])
    while folders and (folders[-1].parent / "__init__.py").is_file():
        folders.append(folders[-1].parent)

    specs, name = [], path.stem.replace(".", "_")
    if folders:
        specs.append(_package_spec(folders[-1]))
        inner = [folder.name for folder in reversed(folders[:-1])]
        name = ".".join([specs[0].name, *inner, name]).removesuffix(".__init__")
    while not folders and (name in sys.modules or name in sys.builtin_module_names):
        name += "_model"
    specs.append(_file_spec(name, path, TextLoader(name, str(path), source)))
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder(specs))
    sys.path.insert(0, str(path.parent))
    return import_as_script(name)


def import_as_script(name: str) -> ModuleType:
    """Imports a module, and lets it stand in for `__main__`.

    A pickle made by a training script looks there for the script's classes.
    """

    def attribute(key: str) -> object:
        if key.startswith("__") or not hasattr(sys.modules.get(name), key):
            raise AttributeError(f"The model's file, {name}, doesn't define or import {key!r}.")
        return getattr(sys.modules[name], key)

    script = sys.modules["__main__"] = ModuleType("__main__")
    vars(script)["__getattr__"] = attribute
    return importlib.import_module(name)


def _package_spec(folder: Path) -> ModuleSpec:
    """A package for the folder, under its name unless that is invalid or means another package."""
    sys.path.append(str(folder.parent))  # for the processes that the model spawns
    name = re.sub(r"\W", "_", folder.name) or "root"
    while name in sys.modules or _is_elsewhere(importlib.util.find_spec(name), folder):
        name += "_"
    if (start := folder / "__init__.py").is_file():
        return _file_spec(name, start, SourceFileLoader(name, str(start)))
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [str(folder)]
    return spec


def _is_elsewhere(found: ModuleSpec | None, folder: Path) -> bool:
    return bool(found and found.origin and Path(found.origin).resolve() != folder / "__init__.py")


def _file_spec(name: str, path: Path, loader: SourceFileLoader) -> ModuleSpec:
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec
    return spec


class _Finder:
    def __init__(self, specs: list[ModuleSpec]) -> None:
        self._specs = {spec.name: spec for spec in specs}

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return self._specs.get(name)
