"""The schema behind /docs. It names the models being served, so that every example works as it stands."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from unbatch.api import openai, tf, tf_metadata, v2, v2_metadata
from unbatch.api.gateway import Gateway
from unbatch.api.openai_routes import EMBEDDINGS_PATH
from unbatch.api.tf_routes import PREDICT_PATH
from unbatch.api.v2_routes import INFER_PATH
from unbatch.models.samples import sample_example
from unbatch.models.signature import Signature

_ROUTES_BY_MODEL = (
    (PREDICT_PATH, tf.predict_paths, tf_metadata.example_body),
    (INFER_PATH, v2.infer_paths, v2_metadata.example_body),
)


def describe_api(app: FastAPI, gateway: Gateway) -> dict[str, Any]:
    schema = get_openapi(title=app.title, version=app.version, routes=app.routes)
    paths = schema["paths"]
    signatures = {name: model.signature for name, model in gateway.repository.models.items()}

    own_paths = {}
    for template, paths_of, example_of in _ROUTES_BY_MODEL:
        generic = paths.pop(template.replace(":path", ""))["post"]
        for name, signature in signatures.items():
            own = {
                "summary": f"Run {name}",
                "operationId": f"{generic['operationId']}_{name}",
                "parameters": [],
            }
            own_paths[paths_of(name)[0]] = {"post": generic | own | _body({name: example_of(signature)})}

    embeddings = {name: _embeddings_example(signature) for name, signature in signatures.items()}
    paths[EMBEDDINGS_PATH]["post"] |= _body(embeddings)

    schema["paths"] = own_paths | paths
    for operation in (operation for path in schema["paths"].values() for operation in path.values()):
        operation["responses"].pop("422", None)  # FastAPI's own validation error, which we never send
        for parameter in operation.get("parameters", ()):
            if parameter["name"] == "model":
                parameter["schema"]["enum"] = list(signatures)
    schema.pop("components", None)
    return schema


def _body(examples_by_model: dict[str, dict[str, Any] | None]) -> dict[str, Any]:
    examples = {name: {"value": example} for name, example in examples_by_model.items() if example}
    content = {"application/json": {"schema": {"type": "object"}, "examples": examples}}
    return {"requestBody": {"required": True, "content": content}}


def _embeddings_example(signature: Signature) -> dict[str, Any] | None:
    if not openai.text_and_vector(signature):
        return None
    parameters = {
        key: value for key, value in sample_example(signature).items() if key in signature.parameters
    }
    return {"model": signature.name, "input": ["some text"], **parameters}
