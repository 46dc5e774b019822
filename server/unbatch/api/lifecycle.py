"""The server's life: listen, load, serve, drain, stop. Its parts are wired together here."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from unbatch.api.http.addresses import bind
from unbatch.api.http.listener import Listener, raise_descriptor_limit
from unbatch.api.http.site import Site
from unbatch.api.inference.large import LargeMessages
from unbatch.api.inference.router import Router
from unbatch.api.observing.observers import observing
from unbatch.api.settings import ServerSettings
from unbatch.engine.loading.repository import Repository
from unbatch.engine.plans.plan import Plan
from unbatch.models.errors import LoadError

if TYPE_CHECKING:
    from unbatch.api.grpc.server import GrpcServer

_LAST_REPLIES_S = 1


async def serve(
    plan: Plan,
    settings: ServerSettings,
    on_ready: Callable[[Repository, str, str | None], None],
    stop: asyncio.Future[None],
) -> None:
    """Serves until `stop` is done, then drains. Cancelling skips the draining.

    `on_ready` gets the URL, and gRPC's address if there is one.
    """
    site, repository = Site(settings), Repository()
    large = LargeMessages(settings, site.budget)
    async with contextlib.AsyncExitStack() as stack:
        raise_descriptor_limit(settings.max_connections)
        sockets, url = stack.enter_context(bind(settings, site.scheme))
        stack.push_async_callback(large.stop)

        loading = asyncio.create_task(repository.load(plan))
        stack.push_async_callback(_cancel, loading)
        await asyncio.sleep(0.001)
        # FastAPI is imported only now, so that the workers start meanwhile.
        from unbatch.api.routes.app import answer, create_app
        from unbatch.api.routes.dependencies import Service

        app = create_app(Service(site, repository))
        routes = partial(answer, app)
        router = Router(repository, large, routes)
        site.turn.handle = router.handle
        await stack.enter_async_context(observing(site))
        listener, grpc = Listener(site, app), None
        if settings.grpc_port is not None:
            grpc = await stack.enter_async_context(_import_grpc()(site, repository, router, routes))
        # Liveness is answered while the models load, which may take minutes.
        stack.push_async_callback(_stop_listening, listener, asyncio.create_task(listener.serve(sockets)))
        stack.push_async_callback(repository.stop)
        await asyncio.wait([loading, stop], return_when=asyncio.FIRST_COMPLETED)
        if not loading.done():
            with contextlib.suppress(TimeoutError):  # the models that have loaded are serving already
                await asyncio.wait_for(repository.drain(), settings.shutdown_grace_seconds)
            await _cancel(loading)
            return
        loading.result()
        on_ready(repository, url, grpc.address if grpc else None)
        await stop

        listener.start_draining()
        await asyncio.sleep(settings.shutdown_delay_seconds)
        grace_ends_at = time.monotonic() + settings.shutdown_grace_seconds
        if grpc:
            grpc.start_draining(grace_ends_at)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(repository.drain(), settings.shutdown_grace_seconds)
        listener.config.timeout_graceful_shutdown = max(
            _LAST_REPLIES_S, int(grace_ends_at - time.monotonic())
        )


def _import_grpc() -> type["GrpcServer"]:
    try:
        from unbatch.api.grpc.server import GrpcServer
    except ImportError as error:
        raise LoadError(
            f"grpc_port needs the extra `grpc`: in a clone, pip install '.[grpc]'. ({error})"
        ) from None
    return GrpcServer


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


async def _stop_listening(listener: Listener, serving: asyncio.Task[None]) -> None:
    listener.config.timeout_graceful_shutdown = listener.config.timeout_graceful_shutdown or _LAST_REPLIES_S
    listener.should_exit = True
    try:
        await serving
    finally:
        for connection in list(listener.connections):
            connection.abort()
