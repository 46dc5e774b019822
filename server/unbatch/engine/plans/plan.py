"""Which models to serve, and how their settings from different sources combine."""

import os
import pickle
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unbatch.engine.plans.places import Found, ModelTable, Place, find_places, step_addresses
from unbatch.engine.plans.versions import join_address, traffic_shares
from unbatch.models.errors import LoadError
from unbatch.models.onnx_graph import CUDA_PROVIDERS
from unbatch.models.onnx_model import onnx_model_name, provider_in
from unbatch.models.onnx_pad import with_pad
from unbatch.models.onnx_signature import ONNX_PLATFORM
from unbatch.models.pipeline import check_pipeline_settings, model_or_pipeline, with_steps
from unbatch.models.settings import ModelSettings
from unbatch.workers.messages import Description
from unbatch.workers.recipe import Recipe
from unbatch.workers.threads import threads_per_worker, usable_cores

DEMO_TARGET = "unbatch.demo.digits:Digits"


@dataclass(frozen=True)
class Plan:
    targets: Sequence[str | bytes] = ()
    init: Mapping[str, Any] = field(default_factory=dict)  # for each model that takes it
    settings: Mapping[str, Any] = field(default_factory=dict)  # TOML, environment and flags, merged
    tables: Mapping[str, ModelTable] = field(default_factory=dict)  # by address
    overrides: Mapping[str, Any] = field(default_factory=dict)  # settings that outrank even a table's
    shares: Mapping[str, float] = field(default_factory=dict)  # by address, where they are stated
    read_again: Callable[[], "Plan"] | None = field(default=None, compare=False)  # if it came from a file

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
    def names_a_target(self) -> bool:
        return bool(self.targets) or any(table.target for table in self.tables.values())

    @property
    def all_targets(self) -> list[str | bytes]:
        in_tables = [table.target for table in self.tables.values() if table.target]
        return list(dict.fromkeys([*self.targets, *in_tables])) or [DEMO_TARGET]

    def init_for(self, target: str | bytes) -> dict[str, Any]:
        """The init arguments of a target's model, as far as they can be told without importing it."""
        init = dict(self.init)
        for address, table in self.tables.items():
            if table.target == target or (
                not table.target and table.name_in(address) == onnx_model_name(Path(str(target)))
            ):
                init |= table.init
        return init

    def traffic(self) -> dict[str, dict[str, float]]:
        """For each model with versions, where the requests that name none go: fractions, by address."""
        stated: defaultdict[str, dict[str, float | None]] = defaultdict(dict)
        for address, table in self.tables.items():
            if table.version:
                stated[table.name_in(address)][table.version] = self.shares.get(address)
        return {
            name: {join_address(name, each): share for each, share in traffic_shares(name, shares).items()}
            for name, shares in stated.items()
        }

    def resolve(self, found: Found, other_workers: int = 0) -> list[Recipe]:
        """How to run each model, step and pipeline of the targets that are `found`.

        `other_workers` is how many the remaining targets are expected to have.
        """
        is_in_tables = any(table.target for table in self.tables.values())
        places = find_places(
            dict.fromkeys(self.targets) if is_in_tables else self.all_targets, self.tables, found
        )
        if found.keys() >= set(self.all_targets):
            self._refuse_unused(places)
        settings = {address: self._settings_of(address, places) for address in places}
        all_workers = other_workers + sum(
            settings[address].workers
            for address, place in places.items()
            if not step_addresses(place.model.signature)
        )
        threads, has_own_core = threads_per_worker(all_workers or 1), all_workers < usable_cores()
        return [
            Recipe(
                place.target,
                place.position,
                with_pad(place.model.signature, settings[address].pad),
                init := self._init_of(address, places),
                settings[address],
                threads,
                has_own_core,
                _needs_gpus_assigned(place.model, init, settings[address]),
                place.is_served,
            )
            for address, place in places.items()
        ]

    def _table(self, address: str) -> ModelTable:
        return self.tables.get(address, ModelTable())

    def _refuse_unused(self, places: Mapping[str, Place]) -> None:
        for address in self.tables.keys() - {place.table for place in places.values()}:
            raise LoadError(
                f"{self._title(address)} has no target, and the models found are {', '.join(places)}."
            )
        _refuse_unknown_init(
            self.init, [name for place in places.values() for name in place.model.init_names]
        )

    def _init_of(self, address: str, places: Mapping[str, Place]) -> dict[str, Any]:
        """The init arguments of a pipeline's version go to those of its own steps that take them."""
        place, own = places[address], self._table(places[address].table).init
        takers = [place, *(step for step in places.values() if step.pipeline == address)]
        _refuse_unknown_init(own, [name for taker in takers for name in taker.model.init_names])
        given = {**self.init, **own, **self._table(place.pipeline).init}
        return {key: value for key, value in given.items() if key in place.model.init_names}

    def _settings_of(self, address: str, places: Mapping[str, Place]) -> ModelSettings:
        model, own = places[address].model, self._table(places[address].table).settings
        values = {**model.settings, **self.settings, **own, **self.overrides}
        if steps := step_addresses(model.signature):
            check_pipeline_settings(own, self._title(address))
            timeouts = [self._settings_of(step, places).timeout_micros for step in steps if step in places]
            values.setdefault("timeout_micros", max(timeouts, default=1))
        return ModelSettings.check(values, f"Model {address!r}")

    def _title(self, address: str) -> str:
        table = self._table(address)
        return f"[models.{table.name_in(address)}{table.version and '.versions.'}{table.version}]"


def _needs_gpus_assigned(model: Description, init: Mapping[str, Any], settings: ModelSettings) -> bool:
    """A lone worker uses the first GPU anyway, and a model that asks for its index may pick its own."""
    is_onnx_on_gpu = model.signature.platform == ONNX_PLATFORM and provider_in(init) in CUDA_PROVIDERS
    uses_gpu = settings.backend == "cupy" or is_onnx_on_gpu
    return uses_gpu and settings.workers > 1 and not model.takes_worker_index


def _refuse_unknown_init(init: Mapping[str, Any], known: Sequence[str]) -> None:
    for key in init.keys() - known:
        choices = ", ".join(dict.fromkeys(known)) or "none"
        raise LoadError(f"There is no init argument {key!r}. The choices are: {choices}.")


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
