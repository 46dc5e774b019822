"""The Open Inference Protocol's routes. Plain POSTs to infer take the fast path instead."""

from importlib.metadata import version
from typing import Any

import msgspec
from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from unbatch.api import v2
from unbatch.api.routing import ModelName, TheGateway, TheHttpRequest, TheModel, infer
from unbatch.api.v2_metadata import example_body, model_config, model_metadata
from unbatch_client.errors import NotFound

INFER_PATH = "/v2/models/{model:path}/infer"
_EXTENSIONS = [
    "binary_tensor_data",
    "model_configuration",
    "model_repository",
    "parameters",
    "schedule_policy",
    "statistics",
]

router = APIRouter(tags=["Open Inference Protocol"])


@router.get("/v2")
@router.get("/v2/", include_in_schema=False)
async def server_metadata() -> dict[str, Any]:
    return {"name": "unbatch", "version": version("unbatch"), "extensions": _EXTENSIONS}


@router.get("/v2/health/live")
async def live() -> dict[str, bool]:
    return {"live": True}


@router.get("/v2/health/ready")
async def ready(gateway: TheGateway) -> Response:
    """200 when every model is loaded and warmed up, and the server is not shutting down."""
    return _readiness(gateway.is_ready)


@router.get("/v2/models")
async def model_names(gateway: TheGateway) -> dict[str, list[str]]:
    return {"models": list(gateway.repository.models)}


@router.post(INFER_PATH)
async def run_model(gateway: TheGateway, name: ModelName, http: TheHttpRequest) -> Response:
    """Runs a model on JSON or binary tensors. The `Server-Timing` header says how the time was spent."""
    return await infer(gateway, v2, name, http)


@router.get("/v2/models/{model:path}/ready")
async def model_ready(gateway: TheGateway, model: TheModel) -> Response:
    return _readiness(model.is_ready and not gateway.is_draining, name=model.signature.name)


@router.get("/v2/models/{model:path}/config")
async def config(model: TheModel) -> dict[str, Any]:
    return model_config(model.signature, model.settings, model.warm_up.unbatched_reason)


@router.get("/v2/models/{model:path}/example")
async def example(model: TheModel) -> Response:
    """A request body that the model's infer route accepts."""
    if body := example_body(model.signature):
        return Response(msgspec.json.encode(body), media_type="application/json")
    raise NotFound("The model's example holds bytes that JSON can't carry.")


# Last, as it matches all the paths above too.
@router.get("/v2/models/{model:path}")
async def metadata(model: TheModel) -> dict[str, Any]:
    return model_metadata(model.signature)


def _readiness(is_ready: bool, **fields: str) -> Response:
    return JSONResponse({**fields, "ready": is_ready}, 200 if is_ready else 503)
