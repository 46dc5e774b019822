"""In a worker: which libraries the model imports, and whether a template could import them in its place."""

import contextlib
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from importlib.machinery import PathFinder
from typing import Any

from unbatch.workers.modules import is_installed


class Watcher:
    def start(self, own_package: str, preloaded: Mapping[str, str | None]) -> None:
        """`preloaded` has the origin of each top-level module that a template imported."""
        self._own_package = own_package
        self._preloaded = preloaded
        self._folder = os.getcwd()
        self._has_changed_environment = False
        os.putenv, os.unsetenv = (
            self._watched(os.putenv),
            self._watched(os.unsetenv),
        )  # os.environ calls these

    def list_imports_in(self, log: int) -> None:
        """A line for each module of a library, as its import begins."""
        os.set_inheritable(log, False)
        os.write(log, b"\n")
        self._log = log
        self._packages = {"numpy"}  # every worker has imported it by now, but not all of its parts
        self._listed: set[str] = set()
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: object) -> None:
        """On sys.meta_path, it finds no module."""
        package = name.partition(".")[0]
        if (
            name == package
            and name not in sys.stdlib_module_names
            and self._is_library(name, origin_of(name))
        ):
            self._packages.add(package)
        if package in self._packages and name not in self._listed:
            self._listed.add(name)
            with contextlib.suppress(OSError):
                os.write(self._log, f"{name}\n".encode())

    def has_prepared_for_imports(self) -> bool:
        """Whether the model's code has done something that libraries notice only as they are imported."""
        return (
            self._has_changed_environment
            or os.getcwd() != self._folder
            or any(origin_of(name) not in (origin, None) for name, origin in self._preloaded.items())
        )

    def _is_library(self, name: str, place: str | None) -> bool:
        is_own = name.partition(".")[0] in (self._own_package, "__main__")
        return not is_own and place is not None and is_installed(place + "/")

    def _watched(self, change: Callable[..., None]) -> Callable[..., None]:
        def watched_change(name: Any, *value: Any) -> None:
            change(name, *value)
            if os.environ.get(os.fsdecode(name)) != (os.fsdecode(*value) if value else None):
                self._has_changed_environment |= not self._is_importing_library()

        return watched_change

    def _is_importing_library(self) -> bool:
        """Then a change is the library's own, and is made in a template as well."""
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if frame.f_code.co_name == "<module>":
                return self._is_library(frame.f_globals.get("__name__", ""), frame.f_code.co_filename)
        return False


def origin_of(name: str) -> str | None:
    """Where a top-level module would be imported from now."""
    spec = PathFinder.find_spec(name)
    return (spec.origin or next(iter(spec.submodule_search_locations or ()), None)) if spec else None


watcher = Watcher()  # one to a process


def has_prepared_for_imports() -> bool:
    return watcher.has_prepared_for_imports()
