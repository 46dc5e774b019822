"""A model's example, in the form that carries any bytes."""

from typing import Any

import msgspec
from fastapi import APIRouter, Response

from unbatch.api.protocols.tf_metadata import example_body
from unbatch.api.routes.dependencies import TheModel
from unbatch.models.signature import Signature

router = APIRouter(tags=["TF Serving"])


@router.get("/v1/models/{model:path}/example")
async def predict_example(model: TheModel) -> Response:
    """A request body that the model's predict route accepts."""
    return Response(msgspec.json.encode(example_body(model.signature)), media_type="application/json")


def flat_example(signature: Signature) -> dict[str, Any]:
    """The example's first row and its parameters, by name."""
    body = example_body(signature)
    row = body["instances"][0]
    is_bare = len(signature.inputs) == 1 and not signature.json_inputs
    return {**(dict.fromkeys(signature.inputs, row) if is_bare else row), **body.get("parameters", {})}
