"""What callers and operators can look up: the models, their versions, and the state of each."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NoReturn

from unbatch.engine.loading.fleet import Fleet, Served
from unbatch.engine.plans.versions import Spread, join_address, split_address, version_number
from unbatch.engine.served_kinds import StatefulModel
from unbatch.models.wiring import without_steps
from unbatch_client.errors import NotFound, Unavailable, brief

CONFIGURATION = "the configuration"  # in place of an address, for a failure that is no one model's


@dataclass(frozen=True)
class Entry:
    """One version of one model, whether or not it is loaded."""

    name: str
    version: str
    state: Literal["READY", "LOADING", "UNAVAILABLE"]
    reason: str  # even a ready one has a reason, if it is being reloaded or that has failed
    share: float = 0.0  # its fraction of the requests that name no version
    model: Served | None = None


class Catalog:
    def __init__(self) -> None:
        self.fleet = Fleet(on_change=self._publish)
        # By name, the version with the most traffic. It is a new dict after any change to what is served.
        self.models: dict[str, Served] = {}
        self.served: list[Served] = []  # every version that callers can reach
        self.has_started = False
        # These three are of addresses.
        self.failures: dict[str, str] = {}
        self.unloaded: set[str] = set()
        self.list_loading: Callable[[], list[str]] = list
        self._traffic: dict[str, dict[str, float]] = {}  # fractions, by name and address
        self._versions: dict[str, dict[str, Served]] = {}  # by name and version
        self._spreads: dict[str, Spread[Served]] = {}

    @property
    def loaded(self) -> dict[str, Served]:
        """Every version, and the steps that are not served themselves, by address."""
        return self.fleet.loaded

    @property
    def is_ready(self) -> bool:
        return self.has_started and all(map(self.can_answer, self.models))

    @property
    def main_models(self) -> list[Served]:
        """The served models that are not steps of the others."""
        names = without_steps({name: model.signature for name, model in self.models.items()})
        return [self.models[name] for name in names]

    def can_answer(self, name: str, version: str = "") -> bool:
        """Whether `choose` would give a version that is ready."""
        if version or not self.is_spread(name):
            return self.find(name, version).is_ready
        return any(model.is_ready for model in self._spreads[name].shares)

    def is_unloaded(self, address: str) -> bool:
        """Whether the model at this address has been unloaded, even if the version is newer than that."""
        return any(split_address(each)[0] == split_address(address)[0] for each in self.unloaded)

    def is_spread(self, name: str) -> bool:
        """Whether `choose` can give another version than `find`."""
        return name in self._spreads and len(self._spreads[name].shares) > 1

    def versions_of(self, name: str, version: str = "") -> list[Served]:
        """The one that is asked for, or else all that are loaded, lowest first."""
        if version or name not in self._versions:
            return [self.find(name, version)]
        return list(self._versions[name].values())

    def find(self, name: str, version: str = "") -> Served:
        """The version that is asked for, or else the main one. `name` may end in /versions/N."""
        if not version and name not in self.models:
            name, version = split_address(name)
        versions = self._versions.get(name, {})
        model = versions.get(version_number(version) or "") if version else self.models.get(name)
        return model or self.refuse(name, version)

    def choose(self, name: str, version: str = "") -> Served:
        """The version for one request. Unlike `find`, it follows the shares, among the ready versions."""
        if version or not self.is_spread(name):
            return self.find(name, version)
        spread = self._spreads[name]
        if (picked := spread.pick(spread.shares)).is_ready:
            return picked
        return spread.pick([model for model in spread.shares if model.is_ready] or [picked])

    def choose_for_sequence(self, name: str, sequence_id: object) -> Served:
        """A sequence stays on the version that has it open, whatever has become of the shares."""
        for model in self._versions.get(name, {}).values():
            if isinstance(model, StatefulModel) and sequence_id in model.sequences.open:
                return model
        return self.choose(name)

    def index(self) -> list[Entry]:
        loading = self.list_loading()
        entries = [self._entry(model, loading) for model in self.served]
        for address in dict.fromkeys([*loading, *self.failures, *sorted(self.unloaded)]):
            name, version = split_address(address)
            if address == CONFIGURATION or (address in self.loaded and self.loaded[address].is_served):
                continue
            if address in loading:
                entries.append(Entry(name, version or "1", "LOADING", "loading"))
            else:
                reason = summary(self.failures.get(address, "unloaded"))
                entries.append(Entry(name, version or "1", "UNAVAILABLE", reason))
        return entries

    def direct_traffic(self, name: str, shares: dict[str, float]) -> None:
        """Sends the requests that name no version to these addresses, in these fractions."""
        self._traffic[name] = shares
        self._publish()

    def traffic_of(self, name: str) -> dict[str, float]:
        """Each version's fraction of the requests that name none, by address."""
        return self._traffic.get(name, {name: 1.0})

    def _publish(self) -> None:
        served = {address: model for address, model in self.loaded.items() if model.is_served}
        self._traffic = {
            name: shares for name, shares in self._traffic.items() if shares.keys() <= served.keys()
        }
        versions: defaultdict[str, list[Served]] = defaultdict(list)
        for model in served.values():
            versions[model.signature.name].append(model)
        self.served = [model for models in versions.values() for model in sorted(models, key=_rank)]
        self._versions = {
            name: {model.signature.version: model for model in sorted(models, key=_rank)}
            for name, models in versions.items()
        }
        self._spreads = {
            name: Spread({served[address]: share for address, share in shares.items()})
            for name in versions
            if (shares := self.traffic_of(name)).keys() <= served.keys()
        }
        self.models = {
            name: max(spread.shares, key=lambda model: (spread.shares[model], _rank(model)))
            for name, spread in self._spreads.items()
        }

    def _entry(self, model: Served, loading: list[str]) -> Entry:
        name, version, address = model.signature.name, model.signature.version, model.signature.address
        share = self.traffic_of(name).get(address, 0.0)
        if not model.is_ready:
            return Entry(name, version, "UNAVAILABLE", "no worker is ready", share, model)
        reason = "reloading" if address in loading else ""
        if failure := self.failures.get(CONFIGURATION) or self.failures.get(address):
            reason = f"The last reload failed. {summary(failure)}"
        return Entry(name, version, "READY", reason, share, model)

    def refuse(self, name: str, version: str = "") -> NoReturn:
        if "/labels/" in join_address(name, version):
            raise NotFound("Version labels are not supported. Leave /labels/LABEL out of the path.")
        of_name = [entry for entry in self.index() if entry.name == name]
        meant = [entry for entry in of_name if not version or entry.version == version_number(version)]
        if not self.has_started:
            raise Unavailable("The server is still loading its models.")
        if any(entry.state == "LOADING" for entry in meant):
            raise Unavailable(f"Model {name!r} is still loading.")
        asked = f"{brief(name)} version {brief(version)}" if version else brief(name)
        if absent := [entry for entry in meant if not entry.model]:
            state = "was unloaded" if absent[0].reason == "unloaded" else "failed to load"
            advice = f"It {state}."
        elif of_name:
            advice = f"Its versions are {', '.join(entry.version for entry in of_name)}."
        else:
            advice = f"The server has {', '.join(self.models) or 'no models'}."
        raise NotFound(f"Request for unknown model: {asked} is not found. {advice}")


def summary(failure: str) -> str:
    """A failure's first and last lines. The traceback between them is in the log."""
    first, *rest = failure.splitlines() or [""]
    return " ".join([first, *rest[-1:]])


def _rank(model: Served) -> tuple[int, bool]:
    """While a model gains versions, its version 1 may be loaded twice. A path means the new one."""
    return int(model.signature.version), model.signature.is_versioned
