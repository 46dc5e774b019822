"""Finds the models in a target. Loading runs the user's code, so only workers do it."""

import pickle
import sys
import types
from pathlib import Path

from unbatch.models.definition import Definition
from unbatch.models.errors import LoadError
from unbatch.models.model_file import import_as_script, import_file
from unbatch.models.onnx_model import define_onnx_model
from unbatch.models.pipeline import model_or_pipeline, with_steps


def split_target(target: str) -> tuple[str, str]:
    """The file or module, and the attribute if there is one."""
    place, _, attribute = target.rpartition(":")
    return (place, attribute) if place and attribute.isidentifier() else (target, "")


def is_file_target(target: str) -> bool:
    return split_target(target)[0].endswith((".py", ".onnx"))


def read_source(target: str | bytes) -> bytes | None:
    """What a file.py target holds now. None for any other target."""
    path = Path(split_target(target)[0]) if isinstance(target, str) else None
    return path.read_bytes() if path and path.suffix == ".py" and path.is_file() else None


def load_target(target: str | bytes, source: bytes | None, onnx_provider: str) -> list[Definition]:
    """`target` is file.py, file.py:attr, package.module:attr, model.onnx or a pickled definition.

    `source` is run in place of whatever file.py holds by now. What the target names comes first,
    and then the other steps of its pipelines.
    """
    if isinstance(target, bytes):
        return with_steps([pickle.loads(target)])
    place, attribute = split_target(target)
    if source is None and is_file_target(target) and not Path(place).is_file():
        raise LoadError(f"There is no file {place}.")
    if place.endswith(".onnx"):
        return [define_onnx_model(Path(place), onnx_provider)]

    path = Path(place).resolve()
    module = import_file(path, source or path.read_bytes()) if place.endswith(".py") else _import(place)
    found = {name: model for name, value in vars(module).items() if (model := model_or_pipeline(value))}
    if not found:
        raise LoadError(f"{place} has no model. Decorate a function or class with @unbatch.model.")
    if not attribute:
        return with_steps(found.values())
    if attribute not in found:
        raise LoadError(f"{place} has no model called {attribute}. It has {', '.join(found)}.")
    return with_steps([found[attribute]])


def origin_of(model: Definition) -> str | None:
    """The file that defines a model and its name there, by which two targets can be seen to share it."""
    module = sys.modules.get(model.implementation.__module__)
    if file := getattr(module, "__file__", None):
        for name, value in vars(module).items():
            if model_or_pipeline(value) is model:
                return f"{Path(file).resolve()}:{name}"
    return None


def _import(name: str) -> types.ModuleType:
    forms = "A target is file.py, file.py:attr, package.module:attr or model.onnx."
    if not all(part.isidentifier() for part in name.split(".")):
        raise LoadError(f"Can't load {name}. {forms}")
    sys.path.insert(0, "")
    try:
        return import_as_script(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise LoadError(f"There is no module {name}. {forms}") from None
        raise
