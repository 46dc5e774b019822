"""Works out where each step of a pipeline gets its inputs, and so what the whole takes and gives.

Each step names its dimensions as it likes. Here they are renamed so that a name means one size
throughout: either a size of the request, or one that a step's output varies by row.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from unbatch.models.parameters import ParameterSpec
from unbatch.models.samples import sample_example
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch.models.validation import example_request
from unbatch_client.errors import InvalidArgument
from unbatch_client.wire.datatypes import Array

REQUEST = -1  # in place of a step's position, as the source of a value

_Dim: TypeAlias = int | str


@dataclass(frozen=True)
class Step:
    signature: Signature
    sources: Mapping[str, int]  # by input: the position of the step that gives it, or REQUEST
    dims: Mapping[str, _Dim]  # its named dimensions, in the pipeline's terms

    @property
    def earlier_steps(self) -> set[int]:
        """The positions of the steps that it waits for."""
        return set(self.sources.values()) - {REQUEST}


@dataclass(frozen=True, eq=False)
class PipelineSignature(Signature):
    steps: Sequence[Step] = ()
    output_sources: Mapping[str, int] = field(default_factory=dict)


def step_names(signature: Signature) -> list[str]:
    """The names of a pipeline's steps, each once. A plain model has none."""
    steps = signature.steps if isinstance(signature, PipelineSignature) else ()
    return list(dict.fromkeys(step.signature.name for step in steps))


def without_steps(signatures: Mapping[str, Signature]) -> list[str]:
    """The names of the models that are not steps of the others."""
    steps = {name for signature in signatures.values() for name in step_names(signature)}
    return [name for name in signatures if name not in steps]


def wire(name: str, models: Sequence[Signature], outputs: Sequence[str] | None) -> PipelineSignature:
    """Raises ValueError if the steps don't fit together."""
    wiring = _Wiring()
    for model in models:
        wiring.add(model)
    steps = [
        replace(step, dims={own: wiring.settled(dim) for own, dim in step.dims.items()})
        for step in wiring.steps
    ]
    output_sources, output_specs = {}, {}
    for output in models[-1].outputs if outputs is None else outputs:
        if output not in wiring.given:
            raise ValueError(f"outputs lists {output!r}, but the steps give {', '.join(wiring.given)}.")
        output_sources[output], spec = wiring.given[output]
        output_specs[output] = wiring.settled_spec(spec)
    _refuse_broken_links(steps, set(output_sources.values()))
    inputs = {key: wiring.settled_spec(spec) for key, spec in wiring.inputs.items()}
    signature = PipelineSignature(
        name,
        inputs,
        output_specs,
        _parameters(models, inputs),
        _defaults(steps, inputs),
        platform="pipeline",
        steps=steps,
        output_sources=output_sources,
    )
    return replace(signature, example=_example(signature))


class _Wiring:
    """A pipeline, as far as its steps have been added."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.inputs: dict[str, TensorSpec] = {}  # of the request
        self.given: dict[str, tuple[int, TensorSpec]] = {}  # each output, with the latest step that has it
        self._dim_names: set[str] = set()
        self._varying_dims: set[str] = set()
        self._equal_to: dict[str, _Dim] = {}  # a request's dimensions that a later step has tied down

    def add(self, model: Signature) -> None:
        if model.state:
            raise ValueError(f"Model {model.name!r} has state, so it can't be a step.")
        dims: dict[str, _Dim] = {}
        sources = {name: self.given[name][0] if name in self.given else REQUEST for name in model.inputs}
        for name in model.inputs:
            if name in self.given:
                giver = self.steps[sources[name]].signature.name
                self._connect(model, name, self.given[name][1], f"step {giver!r} gives", dims)
            elif name in self.inputs:
                self._connect(model, name, self.inputs[name], "an earlier step takes", dims)
        for name, spec in model.inputs.items():
            if sources[name] == REQUEST and name not in self.inputs:
                for dim in spec.dim_names:
                    if dim not in dims or dims[dim] in self._varying_dims:
                        dims[dim] = self._new_dim(dim)
                self.inputs[name] = _renamed(spec, dims)
        for name, spec in model.reply_outputs.items():
            for dim in spec.dim_names:
                if dim not in dims:
                    dims[dim] = varying = self._new_dim(dim)
                    self._varying_dims.add(varying)
            self.given[name] = len(self.steps), _renamed(spec, dims)
        self.steps.append(Step(model, sources, dims))

    def settled(self, dim: _Dim) -> _Dim:
        while isinstance(dim, str) and dim in self._equal_to:
            dim = self._equal_to[dim]
        return dim

    def settled_spec(self, spec: TensorSpec) -> TensorSpec:
        return replace(spec, dims=tuple(map(self.settled, spec.dims)))

    def _connect(
        self, model: Signature, name: str, offered: TensorSpec, by_whom: str, dims: dict[str, _Dim]
    ) -> None:
        wanted = model.inputs[name]
        fits = wanted.datatype.name == offered.datatype.name and len(wanted.dims) == len(offered.dims)
        if not fits or not all(
            self._tie(dims.setdefault(own, dim) if isinstance(own, str) else own, dim)
            for own, dim in zip(wanted.dims, offered.dims, strict=True)
        ):
            sizes = [f"{dim} is {dims[dim]}" for dim in wanted.dim_names if fits and dim in dims]
            where = f", where {' and '.join(sizes)}" if sizes else ""
            raise ValueError(
                f"Step {model.name!r} takes {name!r} as {wanted}{where}, "
                f"but {by_whom} it as {self.settled_spec(offered)}."
            )

    def _tie(self, one: _Dim, other: _Dim) -> bool:
        """Whether two sizes can be equal. If it is up to the request, it must now make them so."""
        one, other = self.settled(one), self.settled(other)
        if one == other or {one, other} & self._varying_dims:  # the latter shows only when the step runs
            return True
        for dim, size in ((other, one), (one, other)):
            if isinstance(dim, str):
                self._equal_to[dim] = size
                return True
        return False

    def _new_dim(self, wanted: str) -> str:
        name, count = wanted, 1
        while name in self._dim_names:
            name = f"{wanted}{(count := count + 1)}"
        self._dim_names.add(name)
        return name


def _renamed(spec: TensorSpec, dims: Mapping[str, _Dim]) -> TensorSpec:
    return replace(spec, dims=tuple(dims[dim] if isinstance(dim, str) else dim for dim in spec.dims))


def _refuse_broken_links(steps: Sequence[Step], returned_steps: set[int]) -> None:
    """A misspelt name would quietly turn a link between two steps into an input of the request."""
    used = returned_steps.union(*(step.earlier_steps for step in steps))
    asked: set[str] = set()
    unused: list[Signature] = []
    for position, step in enumerate(steps):
        new = [name for name, source in step.sources.items() if source == REQUEST and name not in asked]
        if unused and (required := [name for name in new if name not in step.signature.defaults]):
            raise ValueError(
                f"Step {step.signature.name!r} takes {required[0]!r}, which no earlier step gives, while "
                f"nothing uses what step {unused[-1].name!r} gives: {', '.join(unused[-1].outputs)}. "
                "Make the names match, or list that step's output in outputs=[...]."
            )
        asked.update(new)
        if position not in used:
            unused.append(step.signature)


def _parameters(models: Sequence[Signature], inputs: Mapping[str, TensorSpec]) -> dict[str, ParameterSpec]:
    """Where steps' defaults differ, the pipeline's is None, which leaves each step with its own."""
    merged: dict[str, ParameterSpec] = {}
    for model in models:
        for name, spec in model.parameters.items():
            earlier = merged.get(name, spec)
            if name in inputs:
                raise ValueError(f"{name!r} is a parameter of step {model.name!r}, but also an input.")
            if replace(earlier, required=spec.required, default=spec.default) != spec:
                raise ValueError(f"Step {model.name!r} and an earlier one give parameter {name!r} two types.")
            default = spec.default if repr(spec.default) == repr(earlier.default) else None
            merged[name] = replace(spec, required=spec.required or earlier.required, default=default)
    return merged


def _defaults(steps: Sequence[Step], inputs: Mapping[str, TensorSpec]) -> dict[str, Array]:
    """An input is optional only if it is so for every step that takes it."""
    defaults = {}
    for name in inputs:
        takers = [step.signature for step in steps if step.sources.get(name) == REQUEST]
        if all(name in taker.defaults for taker in takers):
            defaults[name] = takers[0].defaults[name]
            for taker in takers:
                if repr(taker.defaults[name].tolist()) != repr(defaults[name].tolist()):
                    raise ValueError(
                        f"Steps {takers[0].name!r} and {taker.name!r} give input {name!r} two defaults."
                    )
    return defaults


def _example(signature: PipelineSignature) -> dict[str, Any] | None:
    """Put together from the examples of the steps that read the request, if those agree."""
    values: dict[str, Any] = {}
    for step in reversed(signature.steps):
        for name, value in (step.signature.example or {}).items():
            if name in step.signature.parameters:
                values[name] = value
            elif step.sources[name] == REQUEST:
                values[name] = np.moveaxis(
                    value, step.signature.inputs[name].batch_axis, signature.inputs[name].batch_axis
                )
    if not values.keys() & signature.inputs.keys():
        return None
    made_up = {
        key: value for key, value in sample_example(signature).items() if key not in signature.defaults
    }
    try:
        request = example_request(signature, made_up | values)
    except InvalidArgument:
        return None
    return {**request.arrays(signature), **signature.parameters_in(made_up | values)}
