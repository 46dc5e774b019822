"""The FastAPI application: every protocol's routes, their errors, and /docs."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from unbatch.api import metrics, openai_routes, tf_routes, triton_routes, unsupported, v2_routes
from unbatch.api.gateway import Gateway
from unbatch.api.messages import error_reply
from unbatch.api.openapi import describe_api
from unbatch.api.routing import ReplyResponse
from unbatch_client.errors import InvalidArgument, UnbatchError, brief


def create_app(gateway: Gateway) -> FastAPI:
    # tritonclient doesn't follow redirects, and takes only {"error": text} for an error.
    app = FastAPI(title="Unbatch", version=version("unbatch"), redirect_slashes=False, redoc_url=None)
    app.state.gateway = gateway
    app.state.metrics = metrics.create_registry(gateway)
    # The order matters: a model's name may hold slashes, so v2's metadata route matches any below it.
    for module in (unsupported, tf_routes, openai_routes, triton_routes, v2_routes, metrics):
        app.include_router(module.router)
    app.openapi = lambda: describe_api(app, gateway)  # type: ignore[method-assign]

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
