"""The FastAPI application: its routes, and their errors."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from unbatch.api.http.messages import HttpRequest, Reply, decoded_path, error_reply
from unbatch.api.routes import examples, metrics, openai, tei, tf, triton, unsupported, v2
from unbatch.api.routes.asgi import call_asgi
from unbatch.api.routes.dependencies import Service
from unbatch.api.routes.openapi import describe_api
from unbatch.api.routes.ui import files, form, report
from unbatch_client.errors import InvalidArgument, UnbatchError, brief


def create_app(service: Service) -> FastAPI:
    # tritonclient doesn't follow redirects, and takes only {"error": text} for an error.
    app = FastAPI(
        title="Unbatch", version=version("unbatch"), redirect_slashes=False, docs_url=None, redoc_url=None
    )
    app.state.service = service
    app.state.metrics = metrics.create_registry(service)
    app.state.reporter = report.Reporter(service)
    # The order matters: a model's name may hold slashes, so v2's metadata route matches any below it.
    for module in (report, form, files, unsupported, examples, tf, openai, tei, triton, v2, metrics):
        app.include_router(module.router)
    app.openapi = lambda: describe_api(app, service)  # type: ignore[method-assign]

    @app.exception_handler(RequestValidationError)
    async def on_invalid_request(_: Request, error: RequestValidationError) -> Response:
        raise InvalidArgument(error.errors()[0]["msg"])

    @app.exception_handler(HTTPException)
    async def on_wrong_route(request: Request, error: HTTPException) -> Response:
        text = f"{error.detail}: {request.method} {brief(request.scope['path'])}. /docs lists the routes."
        return JSONResponse({"error": text}, error.status_code, error.headers)

    return app


async def answer(app: FastAPI, request: HttpRequest) -> Reply:
    service: Service = app.state.service
    path = decoded_path(request)
    # A model may be named like a route, as `stats` is. An empty version in the path sets it apart.
    if path.removeprefix("/v1/models/").removeprefix("/v2/models/") in service.repository.models:
        path += "/versions/"
    try:
        return await call_asgi(app, request, service.site.scheme, path)
    except UnbatchError as error:
        return error_reply(error)
