"""Fingerprints of the code that a worker has imported."""

import hashlib
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import TypeAlias

Fingerprints: TypeAlias = dict[str, tuple[str, str]]  # each module's file and fingerprint, by its name

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_MAX_HASHED_BYTES = 2**22


def fingerprint_modules(except_file: str | None) -> Fingerprints:
    """Those of this process."""
    found = {}
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), ModuleType):
            path = object.__getattribute__(module, "__dict__").get("__file__")  # doesn't wake a lazy module
            if isinstance(path, str) and path != except_file and (fingerprint := _fingerprint(path)):
                found[name] = os.path.abspath(path), fingerprint
    return found


def fingerprint_again(earlier: Fingerprints) -> Fingerprints:
    """The same files as they are on disk now, less any that have gone."""
    return {name: (path, now) for name, (path, _) in earlier.items() if (now := _fingerprint(path))}


def changed_modules(earlier: Fingerprints, later: Fingerprints) -> list[str]:
    return sorted(name for name in earlier.keys() & later.keys() if earlier[name][1] != later[name][1])


def _fingerprint(path: str) -> str | None:
    try:
        status = os.stat(path)
        # Reading all of a large framework would slow every start, and installed files aren't touched idly.
        is_installed = path.startswith(_STANDARD_LIBRARY) or "-packages/" in path
        if is_installed or status.st_size > _MAX_HASHED_BYTES:
            return f"{status.st_size} {status.st_mtime_ns}"
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except OSError:
        return None
