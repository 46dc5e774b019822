"""Sends each request down the fast path or to FastAPI, and holds what all connections share."""

import asyncio
from typing import TYPE_CHECKING

from unbatch.api import tf, v2
from unbatch.api.asgi import call_asgi
from unbatch.api.dialect import Dialect
from unbatch.api.inference import Inference, as_unbatch_error
from unbatch.api.limits import Limits
from unbatch.api.messages import Cancellable, HttpRequest, Respond, error_reply
from unbatch.api.runs import Runs
from unbatch.api.settings import ServerSettings
from unbatch.api.transcoder import Transcoder
from unbatch.engine.plan import Plan
from unbatch.engine.repository import Repository

if TYPE_CHECKING:
    from starlette.types import ASGIApp


class Gateway:
    app: "ASGIApp"

    def __init__(self, settings: ServerSettings) -> None:
        self.settings = settings
        self.limits = Limits(settings)
        self.repository = Repository()
        self.transcoder = Transcoder(settings, self.limits)
        self.runs = Runs()
        self.scheme = "https" if settings.tls_cert else "http"
        self.date_line = b""
        self.read_scratch = memoryview(bytearray(2**14))  # each read is copied out before the next
        self.is_draining = False
        self._fast_routes: dict[bytes, tuple[Dialect, str]] = {}

    @property
    def is_ready(self) -> bool:
        return self.repository.is_ready and not self.is_draining

    async def load(self, plan: Plan) -> None:
        await self.repository.load(plan)
        self._fast_routes = {
            path.encode(): (dialect, name)
            for name in self.repository.models
            for dialect, paths in ((v2, v2.infer_paths(name)), (tf, tf.predict_paths(name)))
            for path in paths
        }

    def handle(self, request: HttpRequest, respond: Respond) -> Cancellable:
        """`respond` is called once, perhaps before this returns, unless the result is cancelled first."""
        route = self._fast_routes.get(request.head.url)
        if route and request.head.method == b"POST":
            dialect, model_name = route
            return Inference(self, dialect, model_name, request, respond).start()
        return asyncio.create_task(self._call_app(request, respond))

    async def _call_app(self, request: HttpRequest, respond: Respond) -> None:
        try:
            reply = await call_asgi(self.app, request, self.scheme)
        except Exception as error:
            reply = error_reply(as_unbatch_error(error, request))
        finally:
            # A hang-up reaches the route a turn late, and by then it may have reserved more.
            self.limits.release(request)
        respond(reply)
