"""The FastAPI application: every protocol's routes, their errors, and /docs."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.utils import get_openapi
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from unbatch.api import metrics, v2, v2_routes
from unbatch.api.gateway import Gateway
from unbatch.api.messages import error_reply
from unbatch.api.routing import ReplyResponse
from unbatch.api.v2_metadata import example_body
from unbatch_client.errors import InvalidArgument, UnbatchError, brief


def create_app(gateway: Gateway) -> FastAPI:
    # tritonclient doesn't follow redirects, and takes only {"error": text} for an error.
    app = FastAPI(title="Unbatch", version=version("unbatch"), redirect_slashes=False, redoc_url=None)
    app.state.gateway = gateway
    app.state.metrics = metrics.create_registry(gateway)
    app.include_router(v2_routes.router)
    app.include_router(metrics.router)
    app.openapi = lambda: _describe_api(app, gateway)  # type: ignore[method-assign]

    @app.exception_handler(UnbatchError)
    async def on_error(_: Request, error: UnbatchError) -> Response:
        return ReplyResponse(error_reply(error))

    @app.exception_handler(RequestValidationError)
    async def on_invalid_request(_: Request, error: RequestValidationError) -> Response:
        return ReplyResponse(error_reply(InvalidArgument(error.errors()[0]["msg"])))

    @app.exception_handler(HTTPException)
    async def on_wrong_route(request: Request, error: HTTPException) -> Response:
        text = f"{error.detail}: {request.method} {brief(request.scope['path'])}. /docs lists the routes."
        return JSONResponse({"error": text}, error.status_code, error.headers)

    return app


def _describe_api(app: FastAPI, gateway: Gateway) -> dict[str, Any]:
    """Gives each model an infer route of its own, so that its example works as it stands."""
    schema = get_openapi(title=app.title, version=app.version, routes=app.routes)
    generic = schema["paths"].pop(v2_routes.INFER_PATH.replace(":path", ""))["post"]
    own_routes = {}
    for name, model in gateway.repository.models.items():
        content = {
            "application/json": {"schema": {"type": "object"}, "example": example_body(model.signature)}
        }
        own = {"summary": f"Run {name}", "operationId": f"run_{name}", "parameters": []}
        own_routes[v2.infer_paths(name)[0]] = {"post": generic | own | {"requestBody": {"content": content}}}
    schema["paths"] = own_routes | schema["paths"]
    return schema
