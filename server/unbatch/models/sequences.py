"""A model with `state=`, as its workers see it and as its callers do.

To a worker, each piece of state is one more input and one more output. Callers see neither, and give
Triton's three parameters instead.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from unbatch.models.parameters import ParameterSpec
from unbatch.models.request import SequenceStep
from unbatch.models.samples import sample_example
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch_client.errors import InvalidArgument, brief

Value = TypeVar("Value")

_MAX_ID_CHARS = 128
_PARAMETERS = {
    "sequence_id": ParameterSpec("sequence_id", int),
    "sequence_start": ParameterSpec("sequence_start", bool, default=False),
    "sequence_end": ParameterSpec("sequence_end", bool, default=False),
}
_WHOLE_SEQUENCE = {"sequence_id": 1, "sequence_start": True, "sequence_end": True}


def check_state(state: Mapping[str, Any], inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
    """Raises ValueError unless the decorator's `state` can be kept."""
    if not isinstance(state, Mapping):
        raise ValueError(f'state is {brief(state)}, but must be like {{"total": "float32"}}.')
    if state and not (inputs and outputs):
        raise ValueError("A model needs at least one input and one output, besides its state.")
    for name, text in state.items():
        spec = TensorSpec.parse(text if isinstance(text, str) else "json")
        if spec.datatype.is_string or spec.dim_names:
            raise ValueError(f"State {name!r} is {spec}, but must be numbers of a fixed shape.")
        if name in inputs:
            raise ValueError(f"{name!r} is both an input and state. Rename one.")
        if outputs.get(name, text) != text:
            raise ValueError(f"{name!r} is {text} as state, but {outputs[name]} as an output.")


def for_callers(signature: Signature) -> Signature:
    if not signature.state:
        return signature

    def without_state(values: Mapping[str, Value]) -> dict[str, Value]:
        return {name: value for name, value in values.items() if name not in signature.state}

    return replace(
        signature,
        inputs=without_state(signature.inputs),
        outputs={name: spec for name, spec in signature.outputs.items() if name not in signature.hidden},
        parameters={**signature.parameters, **_PARAMETERS},
        defaults=without_state(signature.defaults),
        example=without_state(sample_example(signature)) | _WHOLE_SEQUENCE,
    )


def take_step(parameters: dict[str, Any]) -> SequenceStep | None:
    """Removes the three parameters, so that different sequences share batches. None if no id is given."""
    id = parameters.pop("sequence_id", None)
    starts, ends = parameters.pop("sequence_start", False), parameters.pop("sequence_end", False)
    if not (
        0 <= id < 2**64 if type(id) is int else id is None or (type(id) is str and len(id) <= _MAX_ID_CHARS)
    ):
        raise InvalidArgument(
            f"sequence_id is {brief(id)}, but must be a positive whole number of up to 64 bits, "
            f"or a string of up to {_MAX_ID_CHARS} characters."
        )
    if type(starts) is not bool or type(ends) is not bool:
        starts, ends = _flag("sequence_start", starts), _flag("sequence_end", ends)
    return (id, starts, ends) if id else None


def _flag(name: str, value: object) -> bool:
    return value is not None and bool(_PARAMETERS[name].check(value))
