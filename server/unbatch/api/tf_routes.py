"""The routes of TF Serving's REST API and KServe's v1. Plain POSTs to predict take the fast path instead."""

from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from unbatch.api import openai, tf
from unbatch.api.routing import ModelName, TheGateway, TheHttpRequest, TheModel, infer
from unbatch.api.tf_metadata import model_metadata, version_status

PREDICT_PATH = "/v1/models/{model:path}:predict"

router = APIRouter(tags=["TF Serving"])


@router.get("/")
async def alive() -> dict[str, str]:
    """Liveness, as KServe's v1 clients ask for it."""
    return {"status": "alive"}


@router.post(PREDICT_PATH)
async def predict(gateway: TheGateway, name: ModelName, http: TheHttpRequest) -> Response:
    """Runs a model on plain JSON: a list of rows as `instances`, or whole tensors as `inputs`."""
    return await infer(gateway, tf, name, http)


@router.get("/v1/models/{model:path}/metadata")
async def signature_definition(model: TheModel) -> dict[str, Any]:
    return model_metadata(model.signature)


# Last, as it matches the path above too.
@router.get("/v1/models/{model:path}")
async def status(gateway: TheGateway, model: TheModel) -> Response:
    """TF Serving's, KServe's and OpenAI's clients all use this path, and each finds its own fields."""
    name, is_ready = model.signature.name, model.is_ready and not gateway.is_draining
    versions = [version_status(is_ready=is_ready, is_draining=gateway.is_draining)]
    fields = {"model_version_status": versions, "name": name, "ready": is_ready, **openai.model_entry(name)}
    return JSONResponse(fields, 200 if is_ready else 503)
