"""`unbatch.Server`: the HTTP server on a thread of its own, for tests and notebooks."""

import asyncio
import concurrent.futures
import logging
import threading
from collections.abc import Mapping
from typing import Any, Self

import uvloop

from unbatch.api.lifecycle import serve
from unbatch.api.settings import ServerSettings, split_settings
from unbatch.engine.loading.repository import Repository
from unbatch.engine.plans.plan import Plan
from unbatch.models.errors import LoadError

_ONLY_FOR_THE_COMMAND = {
    "reload": "Use `unbatch serve --reload`, or leave the `with` block and enter it again.",
    "log_format": "It logs to the logger 'unbatch', which your program can format.",
}


class Server:
    """Use it with `with`. It is ready on entry, and drains on exit."""

    url: str
    grpc_address: str | None  # as HOST:PORT, if there is a grpc_port

    def __init__(self, *models: object, init: Mapping[str, Any] | None = None, **settings: Any) -> None:
        """`models` are decorated functions or classes, or targets as on the command line."""
        for_server, for_models = split_settings(settings, "Arguments")
        for name, advice in _ONLY_FOR_THE_COMMAND.items():
            if for_server.get(name) not in (None, ServerSettings.model_fields[name].default):
                raise LoadError(f"Server has no {name}. {advice}")
        self._settings = ServerSettings.check(ServerSettings.from_environment() | for_server, "Settings")
        if "log_level" in self._settings.model_fields_set:
            logging.getLogger("unbatch").setLevel(self._settings.log_level.upper())
        self._plan = Plan.from_python(models, init, for_models)

    def __enter__(self) -> Self:
        self._started: concurrent.futures.Future[str] = concurrent.futures.Future()
        self._stop: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._late_error: Exception | None = None
        self._thread = threading.Thread(target=lambda: uvloop.run(self._run()), name="unbatch", daemon=True)
        self._thread.start()
        try:
            self.url = self._started.result()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set_result(None)
        self._thread.join()
        if self._late_error:
            raise self._late_error

    async def _run(self) -> None:
        try:
            await serve(self._plan, self._settings, self._on_ready, asyncio.wrap_future(self._stop))
        except Exception as error:
            if self._started.done():
                self._late_error = error
            else:
                self._started.set_exception(error)

    def _on_ready(self, _: Repository, url: str, grpc_address: str | None = None) -> None:
        self.grpc_address = grpc_address
        self._started.set_result(url)
