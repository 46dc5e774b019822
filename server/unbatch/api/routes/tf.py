"""The routes of TF Serving's REST API, of KServe's v1 and of /invocations' clients, apart from predict."""

from typing import Any

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from unbatch.api.protocols import openai
from unbatch.api.protocols.tf_metadata import model_metadata, version_status
from unbatch.api.routes import v2
from unbatch.api.routes.dependencies import TheAddress, TheModel, TheService

router = APIRouter(tags=["TF Serving"])


@router.get("/")
async def alive() -> dict[str, str]:
    """Liveness, as KServe's v1 clients ask for it."""
    return {"status": "alive"}


@router.get("/ping")
async def ping(service: TheService) -> Response:
    """The same as /v2/health/ready, where MLflow and SageMaker look for it."""
    return await v2.ready(service)


@router.get("/v1/models/{model:path}/metadata")
async def signature_definition(model: TheModel) -> dict[str, Any]:
    return model_metadata(model.signature)


# Last, as it matches the path above too.
@router.get("/v1/models/{model:path}")
async def status(service: TheService, address: TheAddress, model: TheModel) -> Response:
    """TF Serving's, KServe's and OpenAI's clients all use this path, and each finds its own fields."""
    name, is_ready = model.signature.name, service.can_answer(address)
    versions = [
        version_status(each.signature.version, is_ready=each.is_ready, is_draining=service.site.is_draining)
        for each in reversed(service.repository.versions_of(address))
    ]
    fields = {"model_version_status": versions, "name": name, "ready": is_ready, **openai.model_entry(name)}
    return JSONResponse(fields, 200 if is_ready else 503)
