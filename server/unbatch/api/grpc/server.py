"""The gRPC port: it listens, starts each call, and stops."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Self

import grpc

from unbatch.api.grpc.calls import OpenCall, UnaryCall
from unbatch.api.grpc.intake import Intake
from unbatch.api.grpc.methods import METHODS
from unbatch.api.grpc.queries import Queries
from unbatch.api.grpc.routing import route
from unbatch.api.grpc.streams import InferStream, Stream
from unbatch.api.grpc.transport import Call, Transport
from unbatch.api.http.addresses import bind_tcp
from unbatch.api.http.messages import HttpRequest, Reply
from unbatch.api.http.site import Site
from unbatch.api.inference.router import Router
from unbatch.api.settings import ServerSettings
from unbatch.engine.loading.repository import Repository
from unbatch.models.errors import LoadError

_WATCH_INTERVAL_S = 0.1
_LAST_REPLIES_S = 1.0
_READ_AHEAD_BYTES = 2**20
_LARGEST_OPTION = 2**31 - 1


class GrpcServer:
    """The gRPC server. It listens for the length of an `async with`."""

    address: str

    def __init__(
        self,
        site: Site,
        repository: Repository,
        router: Router,
        routes: Callable[[HttpRequest], Awaitable[Reply]],
    ) -> None:
        self._site = site
        self._open_calls: set[OpenCall] = set()
        self._intake = Intake(site)
        self._transport = Transport(_options(site), self._start_call)
        self._grace_ends_at = 0.0  # or 0 until it stops accepting
        router.route_rpc = partial(route, Queries(repository, routes))

    async def __aenter__(self) -> Self:
        settings = self._site.settings
        assert settings.grpc_port is not None
        # grpcio wouldn't say why it can't listen, and would be content with any one of a name's addresses.
        with bind_tcp(settings.host, settings.grpc_port, "--grpc-port") as trial:
            host = trial.getsockname()[0]
        if not (port := self._transport.listen(_address(host, settings.grpc_port), _credentials(settings))):
            raise LoadError(
                f"gRPC can't listen on {settings.host} port {settings.grpc_port}. Its own log has the cause."
            )
        self.address = _address(settings.host, port)
        self._watching = asyncio.create_task(self._keep_watch())
        return self

    def start_draining(self, grace_ends_at: float) -> None:
        self._grace_ends_at = self._grace_ends_at or grace_ends_at
        self._transport.stop_accepting()
        for call in list(self._open_calls):
            call.wind_down()

    async def __aexit__(self, error_type: object, *_: object) -> None:
        self.start_draining(time.monotonic())
        give_up_at = max(0 if error_type else self._grace_ends_at, time.monotonic() + _LAST_REPLIES_S)
        try:
            while self._open_calls and time.monotonic() < give_up_at:
                await asyncio.sleep(0.005)
        finally:
            self._watching.cancel()
            for call in list(self._open_calls):
                call.cut_off("The server stopped before this call ended.")
            await self._transport.close(_LAST_REPLIES_S)

    def _start_call(self, call: Call) -> None:
        method = METHODS.get(call.path)
        kind = UnaryCall if not method or not method.streams else InferStream if method.codec else Stream
        (started := kind(call, self._site, self._open_calls, self._intake)).start()
        if self._grace_ends_at:
            started.wind_down()

    async def _keep_watch(self) -> None:
        """Cuts off stalled calls. The limit is for a whole message, as grpcio shows no progress in one."""
        timeout_s = self._site.settings.stall_timeout_seconds
        while True:
            self._intake.check()
            too_early = time.monotonic() - timeout_s
            for call in [call for call in self._open_calls if 0 < call.waiting_since < too_early]:
                call.cut_off(f"A message took over stall_timeout_seconds ({timeout_s:g}) to send or to read.")
            await asyncio.sleep(_WATCH_INTERVAL_S)


def _options(site: Site) -> dict[str, int]:
    settings = site.settings
    options = {
        "so_reuseport": 0,  # or a second server would share the port, unnoticed
        "enable_channelz": 0,
        "max_receive_message_length": site.budget.max_body_bytes,
        # What a client may send on a call before we ask for it. Left to adapt, that grows to many megabytes.
        "http2.bdp_probe": 0,
        "http2.lookahead_bytes": _READ_AHEAD_BYTES,
        "max_metadata_size": settings.max_header_bytes,
        "absolute_max_metadata_size": settings.max_header_bytes,
        "max_allowed_incoming_connections": settings.max_connections,
        # Calls that we have yet to take. Beyond this, they are cancelled.
        "server.max_pending_requests": 2 * settings.max_connections + 1000,
        "server.max_pending_requests_hard_limit": 2 * settings.max_connections + 1000,
        "server_handshake_timeout_ms": settings.stall_timeout_seconds * 1000,
        "max_connection_idle_ms": settings.keep_alive_seconds * 1000,
        "keepalive_time_ms": settings.keep_alive_seconds * 1000,  # finds a stream's client that has vanished
        # By default, grpcio hangs up on a client that pings more than once in five minutes.
        "keepalive_permit_without_calls": 1,
        "http2.max_ping_strikes": 0,
    }
    return {f"grpc.{name}": int(min(value, _LARGEST_OPTION)) for name, value in options.items()}


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _credentials(settings: ServerSettings) -> grpc.ServerCredentials | None:
    if not settings.tls_cert:
        return None
    key = (settings.tls_key or settings.tls_cert).read_bytes()
    return grpc.ssl_server_credentials([(key, settings.tls_cert.read_bytes())])
