"""Where each model is loaded from, and which are served as opposed to being only a pipeline's steps."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import msgspec

from unbatch.models.definition import check_model_name
from unbatch.models.errors import LoadError
from unbatch.models.signature import Signature
from unbatch.models.targets import split_target
from unbatch.models.wiring import PipelineSignature, step_names, without_steps
from unbatch.workers.messages import Description

Found: TypeAlias = Mapping[str | bytes, list[Description]]  # the models in each target

_ROUTE_ENDING = re.compile(r"(/versions/1)?(/(ready|config|stats|example|metadata))?")


@dataclass(frozen=True)
class ModelTable:
    """A [models.NAME] table, or a version's. Without a target, it adjusts that model from another target."""

    target: str | None = None
    init: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    version: str = ""

    def name_in(self, address: str) -> str:
        return address.removesuffix(f"/versions/{self.version}")


class Place(NamedTuple):
    target: str | bytes
    position: int  # among the target's models
    model: Description
    table: str  # the address of the table that adjusts it
    is_served: bool = True
    pipeline: str = ""  # the address of the version whose own step it is


def find_places(
    targets: Iterable[str | bytes], tables: Mapping[str, ModelTable], found: Found
) -> dict[str, Place]:
    """Each model's place, by address. A table's target replaces any other model of its name.

    What comes from a target that is not yet `found` is left out, even if it is a step.
    """
    by_own_name = _by_own_name([target for target in targets if target in found], found)
    placed = {address: table for address, table in tables.items() if table.target or table.version}
    taken = {table.name_in(address) for address, table in placed.items()}
    places = {name: place for name, place in by_own_name.items() if name not in taken}
    for address, table in placed.items():
        name = check_model_name(table.name_in(address))
        if table.target in found or (not table.target and name in by_own_name):
            place = _chosen(name, table.target, found) if table.target else by_own_name[name]
            places[address] = _signed(place, _renamed(place.model.signature, name, table.version))._replace(
                table=address
            )
    _refuse_shared_routes({*places, *taken}, [address for address, table in placed.items() if table.version])

    for address, place in list(places.items()):
        if place.model.signature.is_versioned:
            places |= _with_own_steps(place, placed, found)
            continue
        for name in step_names(place.model.signature):
            step = _step(name, place.target, found)
            if name in taken - placed.keys():
                raise LoadError(
                    f"Model {name!r} is a step of {address!r}, so it can't have versions. "
                    "Give them to the pipeline."
                )
            if name in places and step_names(places[name].model.signature):
                raise _two_models(name)
            if name not in placed and not _are_one_model(places.setdefault(name, step), step):
                raise _two_models(name)
    return places


def step_addresses(signature: Signature) -> list[str]:
    steps = signature.steps if isinstance(signature, PipelineSignature) else ()
    return [step.signature.address for step in steps]


def _by_own_name(targets: Iterable[str | bytes], found: Found) -> dict[str, Place]:
    places: dict[str, Place] = {}
    steps = {name for models in found.values() for model in models for name in step_names(model.signature)}
    for target in targets:
        for place in _named_by(target, found):
            name = place.model.signature.name
            if name in places and not (name in steps and _are_one_model(places[name], place)):
                raise _two_models(name)
            places.setdefault(name, place)
    return places


def _with_own_steps(place: Place, shared: Collection[str], found: Found) -> dict[str, Place]:
    """A pipeline's versions differ in their steps, so each has its own, named PIPELINE/STEP."""
    whole = place.model.signature
    if not isinstance(whole, PipelineSignature):
        return {}
    places, steps = {}, []
    for step in whole.steps:
        if (name := step.signature.name) not in shared:
            step = replace(step, signature=_renamed(step.signature, f"{whole.name}/{name}", whole.version))
            own = _step(name, place.target, found)._replace(pipeline=whole.address)
            places[step.signature.address] = _signed(own, step.signature)
        steps.append(step)
    return places | {whole.address: _signed(place, replace(whole, steps=steps))}


def _step(name: str, target: str | bytes, found: Found) -> Place:
    at = [each.signature.name for each in found[target]].index(name)
    return Place(target, at, found[target][at], name, is_served=False)


def _renamed(signature: Signature, name: str, version: str) -> Signature:
    return replace(signature, name=name, version=version or "1", is_versioned=bool(version))


def _signed(place: Place, signature: Signature) -> Place:
    return place._replace(model=msgspec.structs.replace(place.model, signature=signature))


def _named_by(target: str | bytes, found: Found) -> list[Place]:
    """A whole file or module names all that it holds. Any other target names one model or pipeline."""
    is_whole = isinstance(target, str) and not split_target(target)[1]
    named = found[target] if is_whole else found[target][:1]
    return [Place(target, at, model, model.signature.name) for at, model in enumerate(named)]


def _chosen(name: str, target: str, found: Found) -> Place:
    places = {place.model.signature.name: place for place in _named_by(target, found)}
    if name in places:
        return places[name]
    only, *others = without_steps({key: place.model.signature for key, place in places.items()})
    if others:
        raise LoadError(f"[models.{name}]: {target} has several models. Use FILE:ATTRIBUTE.")
    return places[only]


def _are_one_model(one: Place, other: Place) -> bool:
    if isinstance(one.target, bytes) and isinstance(other.target, bytes):
        return True  # the objects were compared before they were pickled
    has_same_origin = one.model.origin is not None and one.model.origin == other.model.origin
    return has_same_origin or (one.target, one.position) == (other.target, other.position)


def _two_models(name: str) -> LoadError:
    return LoadError(f"Two models are named {name!r}. Give one another name.")


def _refuse_shared_routes(names: Collection[str], versions: Collection[str]) -> None:
    for name in names:
        for longer in names:
            is_route = longer.startswith(f"{name}/") and _ROUTE_ENDING.fullmatch(longer, len(name))
            if is_route and longer not in versions:
                raise LoadError(
                    f"Models {name!r} and {longer!r} can't be served together, because the path of the "
                    "second is one of the routes of the first. Give one another name."
                )
