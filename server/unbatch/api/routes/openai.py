"""OpenAI's list of models. GET /v1/models/NAME is in tf.py, as both protocols have that path."""

from typing import Any

from fastapi import APIRouter

from unbatch.api.protocols.openai import model_entry
from unbatch.api.routes.dependencies import TheService

router = APIRouter(tags=["OpenAI"])


@router.get("/v1/models")
async def list_models(service: TheService) -> dict[str, Any]:
    """OpenAI's clients read `data`, and KServe's read `models`."""
    names = list(service.repository.models)
    return {"object": "list", "data": [model_entry(name) for name in names], "models": names}
