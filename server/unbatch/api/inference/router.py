"""Sorts a turn's requests by model and protocol. Whatever is not inference goes to the other routes."""

import re
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial

from unbatch.api.http.access import preflight_reply
from unbatch.api.http.exchange import RPC, Exchange
from unbatch.api.http.messages import Reply, decoded_path
from unbatch.api.inference.endpoint import Endpoint
from unbatch.api.inference.endpoints import Destination, Endpoints, Protocol
from unbatch.api.inference.large import LargeMessages, continue_in_task
from unbatch.api.protocols.addressing import read_model_name, usual_model_name
from unbatch.api.protocols.codec import QUICK_JSON_BYTES
from unbatch.api.protocols.invocations import INVOCATIONS_PATH, Invocations, target_name
from unbatch.api.protocols.paths import PATHS, TASKS
from unbatch.api.protocols.v2 import V2
from unbatch.engine.loading.repository import Repository

_PATTERNS = {protocol: re.compile(path.format("(.*)"), re.DOTALL) for protocol, path in PATHS.items()}


class Router:
    # Reads a gRPC request's destination, or sees to the request. The gRPC server sets it.
    route_rpc: Callable[[Exchange], Destination | None]

    def __init__(
        self,
        repository: Repository,
        large: LargeMessages,
        other_routes: Callable[[Exchange], Awaitable[Reply]],
    ) -> None:
        self._large = large
        self._other_routes = other_routes
        self._endpoints = Endpoints(repository, large, reroute=lambda exchange: self.handle([exchange]))

    def handle(self, exchanges: list[Exchange]) -> int:
        """The site's Handle."""
        self._endpoints.refresh()
        answered = []
        for endpoint, group in self._by_endpoint(exchanges).items():
            endpoint.handle(group)
            answered.append(endpoint.calls.quickly_answered)
        return sum(answered) if all(answered) else 0

    def _by_endpoint(self, exchanges: list[Exchange]) -> dict[Endpoint, list[Exchange]]:
        by_url, urls = self._endpoints.by_path, [exchange.url for exchange in exchanges if exchange.is_plain]
        if urls and urls.count(urls[0]) == len(exchanges) and urls[0] in by_url:
            return {by_url[urls[0]]: exchanges}
        groups = defaultdict(list)
        for exchange in exchanges:
            usual = exchange.is_plain and (by_url.get(exchange.url) or self._usual_task(exchange))
            if endpoint := usual or self._look_further(exchange):
                groups[endpoint].append(exchange)
        return groups

    def _usual_task(self, exchange: Exchange) -> Endpoint | None:
        """The quick way for a plain POST whose body names the model."""
        by_name = self._endpoints.by_task.get(exchange.url)
        return by_name.get(usual_model_name(exchange.body)) if by_name else None

    def _look_further(self, exchange: Exchange) -> Endpoint | None:
        """The endpoint of any request. None if it has been seen to."""
        endpoints, is_post = self._endpoints, exchange.method == b"POST"
        protocol: Protocol = V2  # whose errors have the plain form
        path_as_sent, _, exchange.query = exchange.url.partition(b"?")
        try:
            if is_post and (known := endpoints.by_path.get(path_as_sent) or endpoints.for_path(path_as_sent)):
                return known
            if exchange.method == RPC:
                return endpoints.choose(*found) if (found := self.route_rpc(exchange)) else None
            path = decoded_path(exchange) if is_post else ""
            if path in TASKS:
                protocol = TASKS[path]
                return self._by_name_in_body(path, exchange)
            if path == INVOCATIONS_PATH:
                protocol = Invocations
                return endpoints.choose(protocol, target_name(exchange, endpoints.main_names))
            for candidate, pattern in _PATTERNS.items():
                if match := pattern.fullmatch(path):
                    protocol = candidate
                    return endpoints.choose(protocol, match[1])
            continue_in_task(exchange, self._call_other_routes(exchange), partial(_refuse, protocol))
        except Exception as error:
            _refuse(protocol, exchange, error)
        return None

    def _by_name_in_body(self, path: str, exchange: Exchange) -> Endpoint | None:
        if self._large.is_quick_to_decode(exchange) and len(exchange.body) <= QUICK_JSON_BYTES:
            name = read_model_name(exchange.body, self._large.quick_decoder.max_json_depth)
            return self._endpoints.for_task(path, name)
        continue_in_task(exchange, self._by_name_in_large_body(path, exchange), partial(_refuse, TASKS[path]))
        return None

    async def _by_name_in_large_body(self, path: str, exchange: Exchange) -> None:
        name = await self._large.model_name(exchange)
        self._endpoints.refresh()
        self._endpoints.for_task(path, name).handle([exchange])

    async def _call_other_routes(self, exchange: Exchange) -> None:
        await self._large.decompress(exchange)
        exchange.reply(*(preflight_reply(exchange) or await self._other_routes(exchange)))


def _refuse(protocol: Protocol, exchange: Exchange, error: BaseException) -> None:
    exchange.reply(*protocol.error_reply(exchange.explain(error)))
