"""The schema behind /docs. It names the models being served, so that every example works as it stands."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from unbatch.api.protocols import tf_metadata, v2_metadata
from unbatch.api.protocols.completions import Chat, Completions
from unbatch.api.protocols.generate import Generate, GenerateStream
from unbatch.api.protocols.invocations import Invocations
from unbatch.api.protocols.openai import Embeddings
from unbatch.api.protocols.paths import PATHS, TASKS
from unbatch.api.protocols.rerank import Rerank
from unbatch.api.protocols.tei import Embed
from unbatch.api.protocols.uploads import PredictWithUploads
from unbatch.api.protocols.v2 import V2
from unbatch.api.routes.dependencies import Service
from unbatch.api.routes.examples import flat_example
from unbatch.api.routes.json_schemas import PredictSchemas
from unbatch.api.routes.upload_schemas import upload_bodies

_JSON = "application/json"
_CONTROLS = ("/load", "/unload")
# Inference doesn't pass through FastAPI, so its routes are described here.
_ROUTES_BY_MODEL = (
    (
        PATHS[PredictWithUploads],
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
    (
        PATHS[Invocations],
        "MLflow and SageMaker",
        "Like predict, and takes data frames too. A server with one model also answers at `/invocations`.",
        tf_metadata.example_body,
    ),
)
_STREAMING_ROUTES = (
    (Generate, "Run {}", "Runs a model on one example, and joins its chunks."),
    (GenerateStream, "Stream {}", "Sends each chunk as a server-sent event. This page waits for the last."),
)
_TASK_TEXTS = {
    Embeddings: ("OpenAI", "Turns each string into a vector."),
    Completions: ("OpenAI", "Continues each prompt. With `stream`, the text comes as events."),
    Chat: ("OpenAI", "Answers a list of messages. With `stream`, the text comes as events."),
    Embed: ("Text Embeddings Inference", "Turns each string into a vector of length 1."),
    Rerank: ("Rerank", "Sorts documents by a query: `documents` for Cohere and Jina, or `texts` for TEI."),
}


def describe_api(app: FastAPI, service: Service) -> dict[str, Any]:
    schema = get_openapi(title=app.title, version=app.version, routes=app.routes)
    signatures = {name: model.signature for name, model in service.repository.models.items()}
    if not service.site.settings.model_control:
        schema["paths"] = {
            path: each for path, each in schema["paths"].items() if not path.endswith(_CONTROLS)
        }
    for operation in (operation for path in schema["paths"].values() for operation in path.values()):
        operation["responses"].pop("422", None)  # FastAPI's own validation error, which we never send
        for parameter in operation.get("parameters", ()):
            if parameter["name"] == "model":
                parameter["schema"]["enum"] = list(signatures)

    inference = {
        path.format(name): _post(tag, f"Run {name}", description, {name: example_of(signature)})
        for path, tag, description, example_of in _ROUTES_BY_MODEL
        for name, signature in signatures.items()
    }
    inference |= {
        PATHS[protocol].format(name): _post(
            "Triton's generate", summary.format(name), text, {name: flat_example(signature)}
        )
        for protocol, summary, text in _STREAMING_ROUTES
        for name, signature in signatures.items()
        if signature.streams
    }
    schemas = PredictSchemas()
    for name, signature in signatures.items():
        operation = inference[PATHS[PredictWithUploads].format(name)]["post"]
        operation["requestBody"]["content"][_JSON]["schema"] = schemas.request(signature)
        # The first is the one that the page shows.
        operation["requestBody"]["content"] = upload_bodies(signature) | operation["requestBody"]["content"]
        operation["responses"]["200"]["content"][_JSON]["schema"] = schemas.reply(signature)
    schema["servers"] = [{"url": "."}]  # beside the schema, under whatever prefix a proxy adds
    schema["components"] = {"schemas": schemas.components}
    if service.site.access.api_key:
        schema["components"]["securitySchemes"] = {"api_key": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"api_key": []}]
    for path, task in TASKS.items():
        examples = {name: task.example_body(each) for name, each in signatures.items() if task.suits(each)}
        tag, description = _TASK_TEXTS[task]
        inference[path] = _post(tag, f"Call {path}", description, examples)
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
