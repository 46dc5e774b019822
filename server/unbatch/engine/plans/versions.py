"""A model's versions: how one is addressed, and how requests that name none are spread among them."""

import math
import re
from collections.abc import Collection, Mapping
from typing import Generic, TypeVar

from unbatch.models.errors import LoadError

Version = TypeVar("Version")

_NUMBER = re.compile(r"0*([0-9]{1,18})")  # TF Serving's clients keep it in 64 bits
_GOLDEN_STEP = (math.sqrt(5) - 1) / 2


def version_number(text: str) -> str | None:
    """A version without the leading zeros that TF Serving's folders may have. None if it is no number."""
    return match[1] if (match := _NUMBER.fullmatch(text)) else None


def join_address(name: str, version: str) -> str:
    return f"{name}/versions/{version}" if version else name


def split_address(address: str) -> tuple[str, str]:
    """The name, and the version if there is one."""
    name, has_version, version = address.rpartition("/versions/")
    return (name, version) if has_version and version else (address, "")


def is_address_of(name: str, address: str) -> bool:
    return name in (address, split_address(address)[0])


def traffic_shares(name: str, stated: Mapping[str, float | None]) -> dict[str, float]:
    """The versions that get the requests which name none, each with its fraction of them."""
    total = sum(filter(None, stated.values()))
    unstated = [version for version, share in stated.items() if share is None]
    if unstated and 0 < total < 1:
        raise LoadError(
            f"The shares of model {name!r} add up to {total:g}. If version {unstated[0]} should have the "
            "rest, give it that share. If not, give it share = 0."
        )
    if total:
        return {version: share / total for version, share in stated.items() if share}
    if not unstated:
        raise LoadError(f"Every version of model {name!r} has share = 0. Give one of them more.")
    return {max(unstated, key=int): 1.0}


class Spread(Generic[Version]):
    """Picks versions in proportion to their shares.

    It steps round a circle by the golden ratio. That keeps even a short run close to the shares,
    which chance wouldn't, and can't fall in step with callers who take turns, as a cycle could.
    """

    def __init__(self, shares: Mapping[Version, float]) -> None:
        self.shares = shares
        self._position = 0.0

    def pick(self, among: Collection[Version]) -> Version:
        self._position = (self._position + _GOLDEN_STEP) % 1
        left = self._position * sum(map(self.shares.__getitem__, among))
        for version in among:
            if (left := left - self.shares[version]) < 0:
                break
        return version
