"""Where each model is loaded from, and which are served as opposed to being only a pipeline's steps."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, TypeAlias

from unbatch.models.definition import check_model_name
from unbatch.models.errors import LoadError
from unbatch.models.targets import split_target
from unbatch.models.wiring import step_names, without_steps
from unbatch.workers.messages import Description

Found: TypeAlias = Mapping[str | bytes, list[Description]]  # the models in each target

_ROUTE_ENDING = re.compile(r"(/versions/1)?(/(ready|config|stats|example|metadata))?")


class Place(NamedTuple):
    target: str | bytes
    position: int  # among the target's models
    model: Description
    is_served: bool = True


def find_places(
    targets: Iterable[str | bytes], targets_by_name: Mapping[str, str], found: Found
) -> dict[str, Place]:
    """By name. Each of `targets_by_name` takes the place of any other model of its name."""
    places: dict[str, Place] = {}
    steps = {name for models in found.values() for model in models for name in step_names(model.signature)}
    for target in targets:
        for place in _named_by(target, found):
            name = place.model.signature.name
            if name in places and not (name in steps and _are_one_model(places[name], place)):
                raise _two_models(name)
            places.setdefault(name, place)
    for name, target in targets_by_name.items():
        places[check_model_name(name)] = _chosen(name, target, found)
    _refuse_shared_routes(places)

    for target, _, model, _ in list(places.values()):
        names = [each.signature.name for each in found[target]]
        for name in step_names(model.signature):
            step = Place(target, at := names.index(name), found[target][at], is_served=False)
            place = places.setdefault(name, step)
            is_replaced = name in targets_by_name and not step_names(place.model.signature)
            if not (is_replaced or _are_one_model(place, step)):
                raise _two_models(name)
    return places


def _named_by(target: str | bytes, found: Found) -> list[Place]:
    """A whole file or module names all that it holds. Any other target names one model or pipeline."""
    is_whole = isinstance(target, str) and not split_target(target)[1]
    return [Place(target, at, model) for at, model in enumerate(found[target]) if is_whole or not at]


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


def _refuse_shared_routes(names: Collection[str]) -> None:
    for name in names:
        for longer in names:
            if longer.startswith(f"{name}/") and _ROUTE_ENDING.fullmatch(longer, len(name)):
                raise LoadError(
                    f"Models {name!r} and {longer!r} can't be served together, because the path of the "
                    "second is one of the routes of the first. Give one another name."
                )
