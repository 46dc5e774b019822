"""The Open Inference Protocol's routes, apart from infer."""

from importlib.metadata import version
from typing import Any

import msgspec
from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from unbatch.api.protocols.v2_metadata import example_body, model_config, model_metadata
from unbatch.api.routes.dependencies import TheAddress, TheModel, TheService
from unbatch_client.errors import NotFound

_EXTENSIONS = [
    "binary_tensor_data",
    "classification",
    "model_configuration",
    "parameters",
    "schedule_policy",
    "sequence",
    "sequence(string_id)",
    "statistics",
]

router = APIRouter(tags=["Open Inference Protocol"])


@router.get("/v2")
@router.get("/v2/", include_in_schema=False)
async def server_metadata(service: TheService) -> dict[str, Any]:
    # The index always works, but this extension promises loading and unloading too.
    extensions = [*_EXTENSIONS, "model_repository"] if service.site.settings.model_control else _EXTENSIONS
    return {"name": "unbatch", "version": version("unbatch"), "extensions": extensions}


@router.get("/v2/health/live")
async def live() -> dict[str, bool]:
    return {"live": True}


@router.get("/v2/health/ready")
async def ready(service: TheService) -> Response:
    """200 when every model is loaded and warmed up, and the server is not shutting down."""
    return _readiness(service.is_ready)


@router.get("/v2/health/serving")
async def serving(service: TheService) -> Response:
    """200 when at least one model is ready, and the server is not shutting down. For load balancers."""
    return _readiness(service.is_serving)


@router.get("/v2/models")
async def model_names(service: TheService) -> dict[str, list[str]]:
    return {"models": list(service.repository.models)}


@router.get("/v2/models/{model:path}/ready")
async def model_ready(service: TheService, address: TheAddress, model: TheModel) -> Response:
    return _readiness(service.can_answer(address), name=model.signature.name)


@router.get("/v2/models/{model:path}/config")
async def config(model: TheModel) -> dict[str, Any]:
    return model_config(model.signature, model.settings, model.status.unbatched_reason)


@router.get("/v2/models/{model:path}/example")
async def example(model: TheModel) -> Response:
    """A request body that the model's infer route accepts."""
    if body := example_body(model.signature):
        return Response(msgspec.json.encode(body), media_type="application/json")
    raise NotFound("The model's example holds bytes that JSON can't carry.")


# Last, as it matches all the paths above too.
@router.get("/v2/models/{model:path}")
async def metadata(service: TheService, address: TheAddress, model: TheModel) -> dict[str, Any]:
    versions = [each.signature.version for each in service.repository.versions_of(address)]
    return model_metadata(model.signature) | {"versions": versions}


def _readiness(is_ready: bool, **fields: str) -> Response:
    return JSONResponse({**fields, "ready": is_ready}, 200 if is_ready else 503)
