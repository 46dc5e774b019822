"""Reads folders laid out as Triton's and TF Serving's are: NAME/VERSION/model.py or model.onnx."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from unbatch.engine.plans.places import ModelTable
from unbatch.engine.plans.plan import Plan
from unbatch.engine.plans.versions import join_address, version_number
from unbatch.models.errors import LoadError

_MODEL_FILES = ("model.py", "model.onnx")  # the first may wrap the second
_LAYOUT = "NAME/VERSION/model.py or model.onnx, where VERSION is a number"


def is_folder_target(target: str | bytes | Path) -> bool:
    """Whether a target is a folder of models. A Python package is not, as it is imported."""
    return (
        not isinstance(target, bytes) and os.path.isdir(target) and not Path(target, "__init__.py").exists()
    )


def with_a_table_for_each_version(plan: Plan) -> Plan:
    """The plan with its folders as they are now, and each model's table merged into its versions'."""
    files: defaultdict[str, dict[str, str]] = defaultdict(dict)  # by name and version
    targets = []
    for target in dict.fromkeys(plan.targets):
        if not (found := list(_models_in(target, plan))):
            targets.append(target)
        for name, version, file in found:
            if files[name].setdefault(version, file) != file:
                raise LoadError(f"{files[name][version]} and {file} are both {join_address(name, version)}.")
    tables = dict(plan.tables)
    for address, table in plan.tables.items():
        if table.target and not table.version:
            files.pop(address, None)  # as a table's target takes the place of any other
            if is_folder_target(table.target):
                files[address] = _versions_in(Path(table.target)) or _refuse(Path(table.target))
        elif table.target and is_folder_target(table.target):
            tables[address] = replace(table, target=_model_file(Path(table.target)))
    for name, versions in files.items():
        tables[name] = replace(tables.get(name, ModelTable()), target=None)
        for version, file in versions.items():
            table = tables.get(join_address(name, version), ModelTable(version=version))
            tables[join_address(name, version)] = replace(table, target=table.target or file)
    return replace(plan, targets=targets, tables=_inherited(tables))


def explain_folder(folder: str) -> LoadError:
    """The error for a version's folder with nothing to load. It fails alone, like any broken version."""
    held = ", ".join(sorted(os.listdir(folder))[:5]) or "nothing"
    return LoadError(f"{folder} has no model.py or model.onnx. It holds {held}.")


def _inherited(tables: dict[str, ModelTable]) -> dict[str, ModelTable]:
    names = {table.name_in(address) for address, table in tables.items() if table.version}
    merged = {}
    for address, table in tables.items():
        if table.version and (shared := tables.get(table.name_in(address))):
            init, settings = {**shared.init, **table.init}, {**shared.settings, **table.settings}
            table = ModelTable(table.target or shared.target, init, settings, table.version)
        if address not in names:
            merged[address] = table
    return merged


def _models_in(target: str | bytes, plan: Plan) -> Iterator[tuple[str, str, str]]:
    """The name, version and file of each, or nothing for a target that names its own models."""
    if isinstance(target, bytes):
        return
    path = Path(target)
    if path.name == "model.onnx":  # which is no name, so its folder's is taken if it has to be
        has_namesake = sum(str(each).endswith("/model.onnx") for each in set(plan.targets)) > 1
        has_version = version_number(path.parent.name) and "model" not in plan.tables
        if has_version or (has_namesake and path.parent.name):
            yield *_named_after(path.parent), target
    elif is_folder_target(target):
        if version_number(path.name) and _model_file(path) != str(path):
            yield *_named_after(path), _model_file(path)
            return
        folders = [path] if _versions_in(path) else [each for each in _folders_in(path) if _versions_in(each)]
        for folder in folders or _refuse(path):
            for version, file in _versions_in(folder).items():
                yield _name_of(folder), version, file


def _versions_in(folder: Path) -> dict[str, str]:
    """The file of each version in a folder. A model that lies in the folder itself has the version ""."""
    files: dict[str, str] = {}
    for each in _folders_in(folder):
        if version := version_number(each.name):
            if version in files:
                raise LoadError(f"{folder} has two folders for version {version}.")
            files[version] = _model_file(each)
    return files or ({"": file} if (file := _model_file(folder)) != str(folder) else {})


def _model_file(folder: Path) -> str:
    """A folder's model file, or the folder itself if it has none."""
    return str(next((folder / name for name in _MODEL_FILES if os.path.isfile(folder / name)), folder))


def _folders_in(folder: Path) -> list[Path]:
    if folder.name == "lost+found":  # at the top of a mounted disk, and closed to all but root
        return []
    try:
        return sorted(each for each in folder.iterdir() if each.is_dir() and not each.name.startswith("."))
    except OSError as error:
        raise LoadError(f"Can't read {folder}: {error.strerror}.") from None


def _named_after(folder: Path) -> tuple[str, str]:
    version = version_number(folder.name)
    return (_name_of(folder.absolute().parent), version) if version else (_name_of(folder), "")


def _name_of(folder: Path) -> str:
    return re.sub(r"[^\w.\-]+", "_", os.path.basename(os.path.abspath(folder)))


def _refuse(folder: Path) -> NoReturn:
    raise LoadError(f"The folder {folder} holds no model. Lay it out as {_LAYOUT}.")
