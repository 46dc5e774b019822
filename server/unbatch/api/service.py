"""The server's life: listen, load, serve, drain, stop."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from unbatch.api.gateway import Gateway
from unbatch.api.listener import Listener, bind
from unbatch.api.settings import ServerSettings
from unbatch.engine.plan import Plan

_LAST_REPLIES_S = 1


async def serve(
    plan: Plan, settings: ServerSettings, on_ready: Callable[[Gateway, str], None], stop: asyncio.Future[None]
) -> None:
    """Serves until `stop` is done, then drains. `on_ready` gets the URL. Cancelling skips the draining."""
    gateway = Gateway(settings)
    async with contextlib.AsyncExitStack() as stack:
        listening = stack.enter_context(bind(settings))
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        url = f"{gateway.scheme}://{host}:{listening.getsockname()[1]}"
        stack.push_async_callback(gateway.transcoder.offloader.stop)

        loading = asyncio.create_task(gateway.load(plan))
        stack.push_async_callback(_cancel, loading)
        await asyncio.sleep(0.001)
        from unbatch.api.app import create_app  # only now, so that the workers start meanwhile

        gateway.app = create_app(gateway)
        listener = Listener(gateway)
        # Liveness is answered while the models load, which may take minutes.
        stack.push_async_callback(_stop_listening, listener, asyncio.create_task(listener.serve([listening])))
        stack.push_async_callback(gateway.repository.stop)
        await asyncio.wait([loading, stop], return_when=asyncio.FIRST_COMPLETED)
        if not loading.done():
            await _cancel(loading)
            return
        loading.result()
        on_ready(gateway, url)
        await stop

        gateway.is_draining = True
        await asyncio.sleep(settings.shutdown_delay_seconds)
        grace_ends_at = time.monotonic() + settings.shutdown_grace_seconds
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(gateway.repository.drain(), settings.shutdown_grace_seconds)
        listener.config.timeout_graceful_shutdown = max(
            _LAST_REPLIES_S, int(grace_ends_at - time.monotonic())
        )


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


async def _stop_listening(listener: Listener, serving: asyncio.Task[None]) -> None:
    listener.config.timeout_graceful_shutdown = listener.config.timeout_graceful_shutdown or _LAST_REPLIES_S
    listener.should_exit = True
    try:
        await serving
    finally:
        for connection in listener.connections:
            connection.abort()
