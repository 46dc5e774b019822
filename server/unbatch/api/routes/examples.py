"""A model's example, in the form that carries any bytes."""

import msgspec
from fastapi import APIRouter, Response

from unbatch.api.protocols.tf_metadata import example_body
from unbatch.api.routes.dependencies import TheModel

router = APIRouter(tags=["TF Serving"])


@router.get("/v1/models/{model:path}/example")
async def predict_example(model: TheModel) -> Response:
    """A request body that the model's predict route accepts."""
    return Response(msgspec.json.encode(example_body(model.signature)), media_type="application/json")
