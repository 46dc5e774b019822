"""The schema behind /docs. It names the models being served, so that every example works as it stands."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from unbatch.api.inference.router import PATHS
from unbatch.api.protocols import tf_metadata, v2_metadata
from unbatch.api.protocols.openai import EMBEDDINGS_PATH, text_and_vector
from unbatch.api.protocols.tf import Predict
from unbatch.api.protocols.v2 import V2
from unbatch.api.routes.json_schemas import PredictSchemas
from unbatch.engine.repository import Repository
from unbatch.models.samples import sample_example
from unbatch.models.signature import Signature

_JSON = "application/json"
# Inference doesn't pass through FastAPI, so its routes are described here.
_ROUTES_BY_MODEL = (
    (
        PATHS[Predict],
        "TF Serving",
        "Runs a model on plain JSON: a list of rows as `instances`, or whole tensors as `inputs`.",
        tf_metadata.example_body,
    ),
    (
        PATHS[V2],
        "Open Inference Protocol",
        "Runs a model on JSON or binary tensors. The `Server-Timing` header says how the time was spent.",
        v2_metadata.example_body,
    ),
)


def describe_api(app: FastAPI, repository: Repository) -> dict[str, Any]:
    schema = get_openapi(title=app.title, version=app.version, routes=app.routes)
    signatures = {name: model.signature for name, model in repository.models.items()}
    for operation in (operation for path in schema["paths"].values() for operation in path.values()):
        operation["responses"].pop("422", None)  # FastAPI's own validation error, which we never send
        for parameter in operation.get("parameters", ()):
            if parameter["name"] == "model":
                parameter["schema"]["enum"] = list(signatures)
    schema.pop("components", None)

    inference = {
        path.format(name): _post(tag, f"Run {name}", description, {name: example_of(signature)})
        for path, tag, description, example_of in _ROUTES_BY_MODEL
        for name, signature in signatures.items()
    }
    schemas = PredictSchemas()
    for name, signature in signatures.items():
        operation = inference[PATHS[Predict].format(name)]["post"]
        operation["requestBody"]["content"][_JSON]["schema"] = schemas.request(signature)
        operation["responses"]["200"]["content"][_JSON]["schema"] = schemas.reply(signature)
    if schemas.components:
        schema["components"] = {"schemas": schemas.components}
    examples = {name: _embeddings_example(signature) for name, signature in signatures.items()}
    description = "Runs a model that turns one string into one vector."
    inference[EMBEDDINGS_PATH] = _post("OpenAI", "Embeddings", description, examples)
    schema["paths"] = inference | schema["paths"]
    return schema


def _post(tag: str, summary: str, description: str, by_model: dict[str, Any]) -> dict[str, Any]:
    examples = {name: {"value": example} for name, example in by_model.items() if example}
    content = {_JSON: {"schema": {"type": "object"}, "examples": examples}}
    operation = {
        "tags": [tag],
        "summary": summary,
        "description": description,
        "operationId": f"{tag} {summary}".lower().replace(" ", "_"),
        "requestBody": {"required": True, "content": content},
        "responses": {"200": {"description": "The answer", "content": {_JSON: {"schema": {}}}}},
    }
    return {"post": operation}


def _embeddings_example(signature: Signature) -> dict[str, Any] | None:
    if not text_and_vector(signature):
        return None
    return {
        "model": signature.name,
        "input": ["some text"],
        **signature.parameters_in(sample_example(signature)),
    }
