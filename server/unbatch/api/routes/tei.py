"""The routes of Text Embeddings Inference (TEI), apart from embed and rerank."""

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Response

from unbatch.api.protocols.rerank import Rerank
from unbatch.api.protocols.tei import Embed
from unbatch.api.routes import v2
from unbatch.api.routes.dependencies import TheService
from unbatch_client.errors import NotFound, Unavailable

_MODEL_TYPES = (
    (Embed, {"embedding": {"pooling": "unknown"}}),
    (Rerank, {"reranker": {"id2label": {"0": "LABEL_0"}, "label2id": {"LABEL_0": 0}}}),
)

router = APIRouter(tags=["Text Embeddings Inference"])


@router.get("/health")
async def health(service: TheService) -> Response:
    """The same as /v2/health/ready."""
    return await v2.ready(service)


@router.get("/info")
async def info(service: TheService, model: str | None = None) -> dict[str, Any]:
    """Describes the model that is named, or else the first that embeds or reranks."""
    repository = service.repository
    for each in [repository.find(model)] if model else [*repository.main_models, *repository.models.values()]:
        for protocol, model_type in _MODEL_TYPES:
            if protocol.suits(each.signature):
                return {
                    "model_id": each.signature.name,
                    "model_type": model_type,
                    "max_client_batch_size": each.settings.max_rows,
                    "version": version("unbatch"),
                }
    if not repository.has_started:
        raise Unavailable("The server is still loading its models.")
    raise NotFound("This route describes a model that embeds or reranks, and found none.")
