"""Which models to serve, and how their settings from different sources combine."""

import os
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from unbatch.engine.places import Found, Place, find_places
from unbatch.models.errors import LoadError
from unbatch.models.onnx_model import CUDA_PROVIDERS, ONNX_PLATFORM, onnx_model_name, provider_in
from unbatch.models.pipeline import check_pipeline_settings, model_or_pipeline, with_steps
from unbatch.models.settings import ModelSettings
from unbatch.models.wiring import step_names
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
    overrides: Mapping[str, Any] = field(default_factory=dict)  # settings that outrank even a table's

    @classmethod
    def from_python(
        cls, models: Sequence[object], init: Mapping[str, Any] | None, settings: Mapping[str, Any]
    ) -> "Plan":
        """`models` are decorated functions or classes, pipelines, or targets as on the command line."""
        ModelSettings.check(settings, "Arguments")
        with_steps(filter(None, map(model_or_pipeline, models)))  # for its check of the names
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

    def resolve(self, found: Found) -> list[Recipe]:
        """How to run each model, step and pipeline, given what each of `all_targets` holds."""
        places = self._places(found)
        init_names = [name for place in places.values() for name in place.model.init_names]
        for key in self.init:
            if key not in init_names:
                raise _no_such_init(key, init_names)

        settings = {name: self._settings_of(name, places) for name in places}
        all_workers = sum(
            settings[name].workers for name, place in places.items() if not step_names(place.model.signature)
        )
        threads, has_own_core = threads_per_worker(all_workers), all_workers < usable_cores()
        resolved = []
        for name, (target, position, model, is_served) in places.items():
            own_init = self.tables.get(name, ModelTable()).init
            for key in own_init.keys() - model.init_names:
                raise _no_such_init(key, model.init_names)
            init = {key: value for key, value in self.init.items() if key in model.init_names} | dict(
                own_init
            )
            recipe = Recipe(
                target,
                position,
                replace(model.signature, name=name),
                init,
                settings[name],
                threads,
                has_own_core,
                _needs_gpus_assigned(model, init, settings[name]),
                is_served,
            )
            resolved.append(recipe)
        return resolved

    def _places(self, found: Found) -> dict[str, Place]:
        by_name = {name: table.target for name, table in self.tables.items() if table.target}
        places = find_places(dict.fromkeys(self.targets) if by_name else self.all_targets, by_name, found)
        for name in self.tables:
            if name not in places:
                raise LoadError(
                    f"[models.{name}] has no target, and the models found are {', '.join(places)}."
                )
        return places

    def _settings_of(self, name: str, places: Mapping[str, Place]) -> ModelSettings:
        model, own = places[name].model, self.tables.get(name, ModelTable()).settings
        values = {**model.settings, **self.settings, **own, **self.overrides}
        if steps := step_names(model.signature):
            check_pipeline_settings(own, f"[models.{name}]")
            values.setdefault(
                "timeout_micros", max(self._settings_of(step, places).timeout_micros for step in steps)
            )
        return ModelSettings.check(values, f"Model {name!r}")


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
    definition = model_or_pipeline(model)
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
