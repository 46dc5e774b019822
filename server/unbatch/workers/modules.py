"""The code that a worker has imported: noticing that it has changed, and importing it as it was."""

import os
import pickle
import sys
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, TypeAlias

from unbatch.models.model_file import TextLoader

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


class ModuleFile(NamedTuple):
    path: str
    state: bytes | tuple[int, int]  # the text of the user's own code; otherwise the size and time


Modules: TypeAlias = dict[str, ModuleFile]  # by name

# Even looking at an object writes its reference count, which makes a forked worker copy the page that it
# shared. So a template's modules are listed once, as bytes, and a marker in sys.modules says where they end.
_MARKER = f"{__name__}.inherited_until_here"
_inherited = pickle.dumps({})


def hand_down_modules() -> None:
    """In a template: what it has imported so far is inherited by the workers that it forks."""
    global _inherited
    _inherited = pickle.dumps(imported_modules(None))
    sys.modules.pop(_MARKER, None)
    sys.modules[_MARKER] = ModuleType(_MARKER)


def own_modules() -> dict[str, object]:
    """Those that this process has imported itself, by name."""
    return {name: sys.modules.get(name) for name in list(takewhile(_MARKER.__ne__, reversed(sys.modules)))}


def imported_modules(except_file: str | None) -> Modules:
    """Those of this process."""
    found: Modules = pickle.loads(_inherited)
    for name, module in own_modules().items():
        if (path := file_of(module)) and path != except_file and (file := _read(os.path.abspath(path))):
            found[name] = file
    return found


def file_of(module: object) -> str | None:
    if not issubclass(type(module), ModuleType):
        return None
    path = object.__getattribute__(module, "__dict__").get("__file__")  # doesn't wake a lazy module
    return path if isinstance(path, str) else None


def is_installed(path: str) -> bool:
    return path.startswith(_STANDARD_LIBRARY) or "-packages/" in path


def read_again(earlier: Modules) -> Modules:
    """The same files as they are on disk now, less any that have gone."""
    return {name: now for name, file in earlier.items() if (now := _read(file.path))}


def changed_modules(earlier: Modules, later: Modules) -> list[str]:
    return sorted(name for name in earlier.keys() & later.keys() if earlier[name].state != later[name].state)


def _read(path: str) -> ModuleFile | None:
    # Reading all of a large framework would slow every start, and installed files aren't touched idly.
    try:
        if path.endswith(".py") and not is_installed(path):
            return ModuleFile(path, Path(path).read_bytes())
        status = os.stat(path)
    except OSError:
        return None
    return ModuleFile(path, (status.st_size, status.st_mtime_ns))


class PinnedFinder:
    """On sys.meta_path, it imports these modules from their saved text, whatever is on disk."""

    def __init__(self, modules: Modules) -> None:
        self._modules = modules

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        match self._modules.get(name):
            case ModuleFile(path, bytes(text)):
                return spec_from_file_location(name, path, loader=TextLoader(name, path, text))
        return None
