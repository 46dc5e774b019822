"""The endpoint of each served model in each protocol. Each is made when a request first needs it."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

from unbatch.api.http.exchange import Exchange
from unbatch.api.inference.endpoint import Endpoint
from unbatch.api.inference.large import LargeMessages
from unbatch.api.inference.sequences import AnyVersionEndpoint, SequenceEndpoint
from unbatch.api.inference.streams import StreamingEndpoint
from unbatch.api.protocols.addressing import only_suitable
from unbatch.api.protocols.codec import Codec
from unbatch.api.protocols.paths import PATHS, TASKS
from unbatch.api.protocols.tasks import TaskCodec
from unbatch.engine.door import Door
from unbatch.engine.loading.repository import Repository

Protocol: TypeAlias = type[Codec[Any]]
Destination: TypeAlias = tuple[Protocol, str]  # with a model's address


class Endpoints:
    def __init__(
        self, repository: Repository, large: LargeMessages, reroute: Callable[[Exchange], object]
    ) -> None:
        self._repository = repository
        self._large = large
        self._reroute = reroute
        self._start_afresh()

    def refresh(self) -> None:
        """Call it before a look-up, as a reload may have changed the models."""
        if self._models is not self._repository.models:
            self._start_afresh()

    def choose(self, protocol: Protocol, address: str) -> Endpoint:
        """For one request. It follows the versions' shares, and raises if there is no such model."""
        if model := self._stateful.get(address):
            if (protocol, address) not in self._made:
                pick = partial(self._for_sequence, protocol, address)
                self._made[protocol, address] = AnyVersionEndpoint(pick, *self._parts(protocol, model))
            return self._made[protocol, address]
        return self._of_version(protocol, self._repository.choose(address))

    def for_path(self, path: bytes) -> Endpoint | None:
        """None unless it is a served model's path, spelt in the usual way."""
        if path not in self._destinations:
            return None
        protocol, address = self._destinations[path]
        endpoint = self.choose(protocol, address)
        if not self._repository.is_spread(address):
            self.by_path[path] = endpoint
        return endpoint

    def for_task(self, path: str, name: str | None) -> Endpoint:
        """`name` is the one in the request's body, if there is any."""
        task = TASKS[path]
        endpoint = self.choose(task, name or self._only_model_for(task))
        if name and name in self._models and not self._repository.is_spread(name):
            self.by_task[path.encode()][name] = endpoint
        return endpoint

    def _start_afresh(self) -> None:
        # These two remember the look-ups that always give the same endpoint.
        self.by_path: dict[bytes, Endpoint] = {}
        self.by_task: dict[bytes, dict[str | None, Endpoint]] = defaultdict(dict)  # by path, then by name
        self._made: dict[tuple[Protocol, Door | str], Endpoint] = {}
        self._suitable: dict[Protocol, list[str]] = {}
        self._models: Mapping[str, Door] = self._repository.models
        served = {model: model.signature for model in self._repository.served}
        self.main_names = [model.signature.name for model in self._repository.main_models]
        # With state, a request's version follows from its sequence.
        self._stateful = {
            each.name: model
            for model, each in served.items()
            if each.state and each.is_versioned and each.name in self._models
        }
        addresses = [*self._models, *(f"{each.name}/versions/{each.version}" for each in served.values())]
        self._destinations: dict[bytes, Destination] = {
            path.format(address).encode(): (protocol, address)
            for protocol, path in PATHS.items()
            for address in addresses
        }

    def _of_version(self, protocol: Protocol, model: Door) -> Endpoint:
        if (protocol, model) not in self._made:
            kind = SequenceEndpoint if model.signature.state else Endpoint
            make = StreamingEndpoint if model.signature.streams else kind
            self._made[protocol, model] = make(*self._parts(protocol, model))
        return self._made[protocol, model]

    def _parts(self, protocol: Protocol, model: Door) -> tuple[Any, ...]:
        codec = protocol(model.signature, self._large.quick_decoder)
        return model, codec, self._large, partial(self._still_serves, model), self._reroute

    def _for_sequence(self, protocol: Protocol, name: str, sequence_id: int | str | None) -> Endpoint:
        self.refresh()
        return self._of_version(protocol, self._repository.choose_for_sequence(name, sequence_id))

    def _only_model_for(self, task: type[TaskCodec[Any]]) -> str:
        if task not in self._suitable:
            self._suitable[task] = _suitable_names(self._repository, task)
        if not self._suitable[task] and not self._repository.has_started:
            return ""  # they are still loading, and looking one up says so
        return only_suitable(self._suitable[task], task.need)

    def _still_serves(self, model: Door) -> bool:
        return self._repository.loaded.get(model.signature.address) is model


def _suitable_names(repository: Repository, task: type[TaskCodec[Any]]) -> list[str]:
    """The models that a request which names none could mean. A pipeline is meant, rather than its steps."""
    for models in (repository.main_models, repository.models.values()):
        if names := [model.signature.name for model in models if task.suits(model.signature)]:
            break
    return names
