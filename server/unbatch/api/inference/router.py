"""Sorts a turn's requests by model and protocol. Whatever is not inference goes to the other routes."""

import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any

from unbatch.api.http.access import preflight_reply
from unbatch.api.http.exchange import RPC, Exchange
from unbatch.api.http.messages import Reply, decoded_path
from unbatch.api.inference.endpoint import Endpoint
from unbatch.api.inference.large import LargeMessages, continue_in_task
from unbatch.api.inference.sequences import AnyVersionEndpoint, SequenceEndpoint
from unbatch.api.inference.streams import StreamingEndpoint
from unbatch.api.protocols.addressing import only_suitable, read_model_name, usual_model_name
from unbatch.api.protocols.codec import QUICK_JSON_BYTES, Codec
from unbatch.api.protocols.generate import Generate, GenerateStream
from unbatch.api.protocols.invocations import ENDPOINT_PATH, INVOCATIONS_PATH, Invocations, target_name
from unbatch.api.protocols.openai import EMBEDDINGS_PATH, Embeddings
from unbatch.api.protocols.rerank import RERANK_PATHS, Rerank
from unbatch.api.protocols.tasks import TaskCodec
from unbatch.api.protocols.tei import EMBED_PATH, Embed
from unbatch.api.protocols.uploads import PredictWithUploads
from unbatch.api.protocols.v2 import V2
from unbatch.engine.door import Door
from unbatch.engine.repository import Repository

# The protocols whose path names the model.
PATHS: dict[type[Codec[Any]], str] = {
    PredictWithUploads: "/v1/models/{}:predict",
    V2: "/v2/models/{}/infer",
    Generate: "/v2/models/{}/generate",
    GenerateStream: "/v2/models/{}/generate_stream",
    Invocations: ENDPOINT_PATH,
}
# The protocols whose body may name it.
TASKS: dict[str, type[TaskCodec[Any]]] = {
    EMBEDDINGS_PATH: Embeddings,
    EMBED_PATH: Embed,
    **dict.fromkeys(RERANK_PATHS, Rerank),
}

_PROTOCOLS: set[type[Codec[Any]]] = {*PATHS, *TASKS.values()}
_PATTERNS = {protocol: re.compile(path.format("(.*)"), re.DOTALL) for protocol, path in PATHS.items()}


Destination = tuple[type[Codec[Any]], str]  # a protocol, and a model's address


class Router:
    _route_rpc: Callable[[Exchange], Destination | None]

    def __init__(
        self,
        repository: Repository,
        large: LargeMessages,
        other_routes: Callable[[Exchange], Awaitable[Reply]],
    ) -> None:
        self._repository = repository
        self._large = large
        self._other_routes = other_routes
        self._protocols = set(_PROTOCOLS)
        self._models: Mapping[str, Door] = {}  # that the next seven were made for
        self._endpoints: dict[tuple[type[Codec[Any]], Door], Endpoint] = {}
        self._any_version: dict[Destination, Endpoint] = {}  # for names with a version that has state
        self._by_path: dict[bytes, Endpoint] = {}
        self._spread_by_path: dict[bytes, tuple[type[Codec[Any]], str]] = {}  # names whose versions share
        self._by_task: dict[bytes, dict[str | None, Endpoint]] = {}  # by path, and then by name
        self._suitable: dict[type[TaskCodec[Any]], list[str]] = {}
        self._main_names: list[str] = []

    def add_rpcs(
        self, protocols: Iterable[type[Codec[Any]]], route: Callable[[Exchange], Destination | None]
    ) -> None:
        """`route` reads a gRPC request's destination, or sees to it. Call this before any request."""
        self._protocols.update(protocols)
        self._route_rpc = route

    def handle(self, exchanges: list[Exchange]) -> None:
        if self._models is not self._repository.models:
            self._prepare_endpoints()
        by_url, groups = self._by_path, defaultdict(list)
        for exchange in exchanges:
            if exchange.is_plain and exchange.url in by_url:
                groups[by_url[exchange.url]].append(exchange)
            elif endpoint := self._usual_task(exchange) or self._look_further(exchange):
                groups[endpoint].append(exchange)
        for endpoint, group in groups.items():
            endpoint.handle(group)

    def _prepare_endpoints(self) -> None:
        repository = self._repository
        self._models, self._endpoints, self._by_path, self._spread_by_path = repository.models, {}, {}, {}
        self._suitable = {task: suitable_names(repository, task) for task in TASKS.values()}
        self._main_names = [model.signature.name for model in repository.main_models]
        for model in repository.served:
            kind = (
                StreamingEndpoint
                if model.signature.streams
                else SequenceEndpoint
                if model.signature.state
                else Endpoint
            )
            for protocol in self._protocols:
                self._endpoints[protocol, model] = kind(*self._endpoint_parts(protocol, model))
        self._any_version = {
            (protocol, name): AnyVersionEndpoint(
                partial(self._for_sequence, protocol, name), *self._endpoint_parts(protocol, model)
            )
            for model in repository.served
            if model.signature.state and model.signature.is_versioned
            if (name := model.signature.name) in self._models
            for protocol in self._protocols
        }
        versions = [
            f"{model.signature.name}/versions/{model.signature.version}" for model in repository.served
        ]
        for protocol, path in PATHS.items():
            for address in (*self._models, *versions):
                if repository.is_spread(address):
                    self._spread_by_path[path.format(address).encode()] = protocol, address
                else:
                    self._by_path[path.format(address).encode()] = self._endpoint(protocol, address)
        names = [name for name in self._models if not repository.is_spread(name)]
        self._by_task = {
            path.encode(): {name: self._endpoint(task, name) for name in names}
            for path, task in TASKS.items()
        }

    def _endpoint_parts(self, protocol: type[Codec[Any]], model: Door) -> tuple[Any, ...]:
        codec = protocol(model.signature, self._large.quick_decoder)
        return model, codec, self._large, partial(self._still_serves, model), self._reroute

    def _usual_task(self, exchange: Exchange) -> Endpoint | None:
        """The quick way for a plain POST whose body names the model."""
        by_name = self._by_task.get(exchange.url)
        return by_name.get(usual_model_name(exchange.body)) if by_name and exchange.is_plain else None

    def _look_further(self, exchange: Exchange) -> Endpoint | None:
        """The endpoint of any but a plain POST to a model's path. None if the request has been seen to."""
        protocol: type[Codec[Any]] = V2  # whose errors have the plain form
        path_as_sent, _, exchange.query = exchange.url.partition(b"?")
        if exchange.method == b"POST" and path_as_sent in self._by_path:
            return self._by_path[path_as_sent]
        if exchange.method == b"POST" and path_as_sent in self._spread_by_path:
            return self._endpoint(*self._spread_by_path[path_as_sent])
        try:
            if exchange.method == RPC:
                return self._endpoint(*found) if (found := self._route_rpc(exchange)) else None
            path = decoded_path(exchange) if exchange.method == b"POST" else ""
            if task := TASKS.get(path):
                protocol = task
                return self._by_name_in_body(task, exchange)
            if path == INVOCATIONS_PATH:
                protocol = Invocations
                return self._endpoint(protocol, target_name(exchange, self._main_names))
            for candidate, pattern in _PATTERNS.items():
                if match := pattern.fullmatch(path):
                    protocol = candidate
                    return self._endpoint(protocol, match[1])
            continue_in_task(exchange, self._call_other_routes(exchange), partial(_refuse, protocol))
        except Exception as error:
            _refuse(protocol, exchange, error)
        return None

    def _by_name_in_body(self, task: type[TaskCodec[Any]], exchange: Exchange) -> Endpoint | None:
        if self._large.is_quick_to_decode(exchange) and len(exchange.body) <= QUICK_JSON_BYTES:
            name = read_model_name(exchange.body, self._large.quick_decoder.max_json_depth)
            return self._endpoint(task, name or self._only_model_for(task))
        continue_in_task(exchange, self._by_name_in_large_body(task, exchange), partial(_refuse, task))
        return None

    async def _by_name_in_large_body(self, task: type[TaskCodec[Any]], exchange: Exchange) -> None:
        name = await self._large.model_name(exchange)
        if self._models is not self._repository.models:
            self._prepare_endpoints()
        self._endpoint(task, name or self._only_model_for(task)).handle([exchange])

    def _only_model_for(self, task: type[TaskCodec[Any]]) -> str:
        if not self._suitable[task] and not self._repository.has_started:
            return ""  # they are still loading, and looking one up says so
        return only_suitable(self._suitable[task], task.need)

    def _endpoint(self, protocol: type[Codec[Any]], address: str) -> Endpoint:
        if self._any_version and (endpoint := self._any_version.get((protocol, address))):
            return endpoint
        return self._endpoints[protocol, self._repository.choose(address)]

    def _for_sequence(self, protocol: type[Codec[Any]], name: str, sequence_id: int | str | None) -> Endpoint:
        if self._models is not self._repository.models:
            self._prepare_endpoints()
        return self._endpoints[protocol, self._repository.choose_for_sequence(name, sequence_id)]

    async def _call_other_routes(self, exchange: Exchange) -> None:
        await self._large.decompress(exchange)
        exchange.reply(*(preflight_reply(exchange) or await self._other_routes(exchange)))

    def _still_serves(self, model: Door) -> bool:
        return self._repository.loaded.get(model.signature.address) is model

    def _reroute(self, exchange: Exchange) -> None:
        self.handle([exchange])


def suitable_names(repository: Repository, task: type[TaskCodec[Any]]) -> list[str]:
    """The models that a request which names none could mean. A pipeline is meant, rather than its steps."""
    for models in (repository.main_models, repository.models.values()):
        if names := [model.signature.name for model in models if task.suits(model.signature)]:
            break
    return names


def _refuse(protocol: type[Codec[Any]], exchange: Exchange, error: BaseException) -> None:
    exchange.reply(*protocol.error_reply(exchange.explain(error)))
