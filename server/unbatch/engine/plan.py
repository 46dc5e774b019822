"""Which models to serve, and how their settings from different sources combine."""

import os
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from unbatch.models.definition import check_model_name, definition_of
from unbatch.models.errors import LoadError
from unbatch.models.onnx_model import CUDA_PROVIDERS, ONNX_PLATFORM, onnx_model_name, provider_in
from unbatch.models.settings import ModelSettings
from unbatch.workers.messages import Description
from unbatch.workers.recipe import Recipe
from unbatch.workers.threads import threads_per_worker, usable_cores

DEMO_TARGET = "unbatch.demo.digits:Digits"


@dataclass(frozen=True)
class ModelTable:
    """A [models.NAME] table. Without a target, it adjusts the model of that name from another target."""

    target: str | None = None
    init: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    targets: Sequence[str | bytes] = ()
    init: Mapping[str, Any] = field(default_factory=dict)  # for each model that takes it
    settings: Mapping[str, Any] = field(default_factory=dict)  # TOML, environment and flags, merged
    tables: Mapping[str, ModelTable] = field(default_factory=dict)

    @classmethod
    def from_python(
        cls, models: Sequence[object], init: Mapping[str, Any] | None, settings: Mapping[str, Any]
    ) -> "Plan":
        """`models` are decorated functions or classes, or targets as on the command line."""
        ModelSettings.check(settings, "Arguments")
        return cls(
            [_as_target(model) for model in models],
            init or {},
            {**ModelSettings.from_environment(), **settings},
        )

    @property
    def all_targets(self) -> list[str | bytes]:
        in_tables = [table.target for table in self.tables.values() if table.target]
        return list(dict.fromkeys([*self.targets, *in_tables])) or [DEMO_TARGET]

    def init_for(self, target: str | bytes) -> dict[str, Any]:
        """The init arguments of a target's model, as far as they can be told without importing it."""
        init = dict(self.init)
        for name, table in self.tables.items():
            if table.target == target or (not table.target and name == onnx_model_name(Path(str(target)))):
                init |= table.init
        return init

    def resolve(self, found: Mapping[str | bytes, list[Description]]) -> list[Recipe]:
        """How to serve each model, given what each of `all_targets` holds."""
        places = self._places(found)
        described = {name: found[target][position] for name, (target, position) in places.items()}
        for key in self.init:
            if not any(key in model.init_names for model in described.values()):
                raise _no_such_init(key, [name for model in described.values() for name in model.init_names])

        tables = {name: self.tables.get(name, ModelTable()) for name in places}
        settings = {
            name: ModelSettings.check(
                {**model.settings, **self.settings, **tables[name].settings}, f"Model {name!r}"
            )
            for name, model in described.items()
        }
        all_workers = sum(each.workers for each in settings.values())
        threads, has_own_core = threads_per_worker(all_workers), all_workers < usable_cores()
        resolved = []
        for name, model in described.items():
            for key in tables[name].init.keys() - model.init_names:
                raise _no_such_init(key, model.init_names)
            init = {key: value for key, value in self.init.items() if key in model.init_names}
            init |= tables[name].init
            recipe = Recipe(
                *places[name],
                replace(model.signature, name=name),
                init,
                settings[name],
                threads,
                has_own_core,
                _needs_gpus_assigned(model, init, settings[name]),
            )
            resolved.append(recipe)
        return resolved

    def _places(self, found: Mapping[str | bytes, list[Description]]) -> dict[str, tuple[str | bytes, int]]:
        """Each model's target, and its position there."""
        places: dict[str, tuple[str | bytes, int]] = {}
        has_own_targets = any(table.target for table in self.tables.values())
        for target in dict.fromkeys(self.targets) if has_own_targets else self.all_targets:
            for position, model in enumerate(found[target]):
                if model.signature.name in places:
                    raise LoadError(f"Two models are named {model.signature.name!r}. Give one another name.")
                places[model.signature.name] = (target, position)
        for name, table in self.tables.items():
            if table.target:
                names = [model.signature.name for model in found[table.target]]
                if len(names) > 1 and name not in names:
                    raise LoadError(
                        f"[models.{name}]: {table.target} has several models. Use FILE:ATTRIBUTE."
                    )
                places[check_model_name(name)] = (table.target, names.index(name) if name in names else 0)
            elif name not in places:
                raise LoadError(
                    f"[models.{name}] has no target, and the models found are {', '.join(places)}."
                )
        return places


def _needs_gpus_assigned(model: Description, init: Mapping[str, Any], settings: ModelSettings) -> bool:
    """A lone worker uses the first GPU anyway, and a model that asks for its index may pick its own."""
    is_onnx_on_gpu = model.signature.platform == ONNX_PLATFORM and provider_in(init) in CUDA_PROVIDERS
    uses_gpu = settings.backend == "cupy" or is_onnx_on_gpu
    return uses_gpu and settings.workers > 1 and not model.takes_worker_index


def _no_such_init(key: str, known: Sequence[str]) -> LoadError:
    return LoadError(f"There is no init argument {key!r}. The choices are: {', '.join(known) or 'none'}.")


def _as_target(model: object) -> str | bytes:
    if isinstance(model, str | os.PathLike):
        return str(model)
    definition = definition_of(model)
    if definition is None:
        raise LoadError(f"{model!r} is not a model. Decorate a function or class with @unbatch.model.")
    import cloudpickle  # not needed on the command line

    try:
        pickled: bytes = cloudpickle.dumps(definition)
    except (pickle.PicklingError, TypeError) as error:
        raise LoadError(
            f"Model {definition.signature.name!r} can't be sent to a worker: {error}. "
            "Create such objects in __init__, or put the model in a file."
        ) from None
    return pickled
