"""The methods that aren't inference. Each asks the HTTP route that does the same, within this process.

Triton's and TF Serving's JSON is their protobuf in its JSON form, so a route's reply is nearly the message.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import quote

import msgspec
from google.protobuf.json_format import MessageToDict, ParseDict
from grpc_reflection.v1alpha.reflection import ReflectionServicer

from unbatch.api.grpc.messages import POOL, SERVICES, parse
from unbatch.api.grpc.methods import Method
from unbatch.api.grpc.predict import address_of
from unbatch.api.grpc.status import joined
from unbatch.api.http.exchange import SMALL_BYTES, Exchange
from unbatch.api.http.messages import HttpRequest, Reply
from unbatch.engine.loading.repository import Repository
from unbatch.engine.plans.versions import join_address
from unbatch_client.errors import InvalidArgument, NotFound, TooLarge, Unavailable, UnbatchError, brief

_WATCH_INTERVAL_S = 0.2
_SIGNATURES = "type.googleapis.com/tensorflow.serving.SignatureDefMap"
# The health service's names, each with the HTTP probe that answers for it.
_HEALTH = {**dict.fromkeys(["", *SERVICES, "ready"], "ready"), "serving": "serving", "live": "live"}


class Queries:
    def __init__(self, repository: Repository, routes: Callable[[HttpRequest], Awaitable[Reply]]) -> None:
        self._repository = repository
        self._routes = routes
        self._reflection = ReflectionServicer(SERVICES, POOL)

    async def answer(self, method: Method, exchange: Exchange) -> None:
        if len(exchange.body) > SMALL_BYTES:
            raise TooLarge(
                f"The message has {len(exchange.body)} bytes, which is too many for {method.name}."
            )
        request = parse(method.request_type, exchange.body)
        if method.name == "Watch":
            await self._watch(method, request.service, exchange)
        elif method.name == "ServerReflectionInfo":
            (reply,) = self._reflection.ServerReflectionInfo([request], None)
            exchange.reply(200, b"", reply.SerializeToString())
        else:
            exchange.reply(200, b"", _serialized(method, await self._fields_for(method.name, request)))

    async def _fields_for(self, method_name: str, request: Any) -> Any:
        match method_name:
            case "Check":
                return await self._health(request.service)
            case "ServerLive":
                return await self._ask("/v2/health/live")
            case "ServerReady":
                return await self._ask("/v2/health/ready")
            case "ServerMetadata":
                return await self._ask("/v2")
            case "ModelReady":
                with contextlib.suppress(NotFound, Unavailable):  # clients would raise
                    return await self._ask(f"/v2/{self._model_path(request.name, request.version)}/ready")
                return {"ready": False}
            case "ModelMetadata":
                return await self._ask(f"/v2/{self._model_path(request.name, request.version)}")
            case "ModelConfig":
                path = self._model_path(request.name, request.version)
                return {"config": await self._ask(f"/v2/{path}/config")}
            case "ModelStatistics":
                path = self._model_path(request.name, request.version) if request.name else "models"
                return await self._ask(f"/v2/{path}/stats")
            case "RepositoryIndex":
                return {"models": await self._ask("/v2/repository/index", {"ready": request.ready})}
            case "RepositoryModelLoad":
                return {"model_name": await self._control("load", request), "is_loaded": True}
            case "RepositoryModelUnload":
                return {"model_name": await self._control("unload", request), "is_unloaded": True}
            case "GetModelStatus":
                return await self._ask(f"/v1/{self._model_path(*address_of(request.model_spec)[:2])}")
            case _:
                return await self._signatures(request)

    async def _signatures(self, request: Any) -> Any:
        for field in set(request.metadata_field) - {"signature_def"}:
            raise InvalidArgument(f"There is no metadata field {brief(field)}. Ask for signature_def.")
        fields = await self._ask(f"/v1/{self._model_path(*address_of(request.model_spec)[:2])}/metadata")
        fields["metadata"]["signature_def"]["@type"] = _SIGNATURES
        return fields

    async def _control(self, action: str, request: Any) -> str:
        name: str = request.model_name or request.repository_name
        given = MessageToDict(request).get("parameters", {})
        parameters = {key: value for key, choice in given.items() for value in choice.values()}
        await self._ask(f"/v2/repository/models/{quote(name)}/{action}", {"parameters": parameters})
        return name

    async def _health(self, service: str) -> dict[str, str]:
        if service not in _HEALTH:
            raise NotFound(f"There is no service {brief(service)}. Ask for live, serving or ready.")
        (is_well,) = (await self._ask(f"/v2/health/{_HEALTH[service]}")).values()
        return {"status": "SERVING" if is_well else "NOT_SERVING"}

    async def _watch(self, method: Method, service: str, exchange: Exchange) -> None:
        """Sends the health status whenever it changes, until the end of the call cancels this."""
        assert exchange.connection
        replies, last = exchange.connection.open_stream(exchange, b"", lambda _: None), None
        while True:
            fields = await self._health(service) if service in _HEALTH else {"status": "SERVICE_UNKNOWN"}
            if fields != last:
                replies.write(_serialized(method, last := fields))
            await asyncio.sleep(_WATCH_INTERVAL_S)

    def _model_path(self, name: str, version: str) -> str:
        self._repository.find(name, version)  # or a name such as NAME/config could lead to another route
        return f"models/{quote(join_address(name, version))}"

    async def _ask(self, path: str, posted: object = None) -> Any:
        verb, body = (b"GET", b"") if posted is None else (b"POST", msgspec.json.encode(posted))
        reply = await self._routes(HttpRequest(0, b"", 0.0, verb, path.encode(), {}, body))
        fields = msgspec.json.decode(joined(reply.body) or b"null")
        if reply.status != 200 and "error" in fields:  # "not ready" is a 503, but no error
            error = UnbatchError(fields["error"])
            error.status = reply.status
            raise error
        return fields


def _serialized(method: Method, fields: Any) -> bytes:
    message = ParseDict(fields, method.reply_type(), ignore_unknown_fields=True, descriptor_pool=POOL)
    return bytes(message.SerializeToString())
