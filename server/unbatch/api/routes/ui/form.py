"""The fields of the form that tries a model, filled from the first row of its example."""

import json
import secrets
from typing import Literal

import msgspec
from fastapi import APIRouter, Response

from unbatch.api.protocols.uploads import file_inputs
from unbatch.api.routes.dependencies import TheModel
from unbatch.api.routes.examples import flat_example
from unbatch.models.parameters import ParameterSpec
from unbatch.models.signature import Signature

router = APIRouter(include_in_schema=False)


class Field(msgspec.Struct):
    name: str
    hint: str
    kind: Literal["file", "text", "json"]
    value: str  # JSON stays text all the way, since a browser would round an int64
    is_parameter: bool = False


@router.get("/ui/form/{model:path}")
async def form(model: TheModel) -> Response:
    return Response(msgspec.json.encode(form_fields(model.signature)), media_type="application/json")


def form_fields(signature: Signature) -> list[Field]:
    example, files = flat_example(signature), file_inputs(signature)
    if signature.state:  # the example's own id could be a caller's, whose sequence would start afresh
        example["sequence_id"] = secrets.randbits(48)
    fields = []
    for name, spec in signature.inputs.items():
        if name in files:
            has_example = signature.example is not None or name in signature.defaults
            hint, value = (
                (f"{spec}, or else its example", _as_json(example[name])) if has_example else (str(spec), "")
            )
            fields.append(Field(name, hint, "file", value))
        else:
            fields.append(_field(name, str(spec), example[name], is_text=str(spec) == "str"))
    for name, parameter in signature.parameters.items():
        value = example.get(name, parameter.default)
        is_text = not parameter.is_list and (parameter.kind is str or isinstance(value, str))
        fields.append(_field(name, type_text(parameter), value, is_text=is_text, is_parameter=True))
    return fields


def type_text(parameter: ParameterSpec) -> str:
    item = parameter.kind.__name__ if parameter.kind else " | ".join(map(str, parameter.choices))
    return f"list[{item}]" if parameter.is_list else item


def _field(name: str, hint: str, value: object, *, is_text: bool, is_parameter: bool = False) -> Field:
    text = "" if is_parameter and value is None else str(value) if is_text else _as_json(value)
    return Field(name, hint, "text" if is_text else "json", text, is_parameter)


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
