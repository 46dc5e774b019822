"""Replaces all of a model's workers, when one that died can't be replaced by its like."""

import asyncio
import logging
from collections import defaultdict
from typing import NoReturn

from unbatch.engine.loading.loader import Loader
from unbatch.engine.loading.update import Update
from unbatch.engine.served import ServedModel
from unbatch.models.errors import LoadError

log = logging.getLogger("unbatch")


class Recovery:
    def __init__(self) -> None:
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def reload(self, loader: Loader, model: ServedModel, change: str) -> None:
        """Replaces a model, with its pipelines and their other steps, which may have changed to match."""
        fleet, address = loader.fleet, model.signature.address
        async with self._locks[min(fleet.linked_to([address]))]:  # several workers may have died at once
            if fleet.loaded.get(address) is model:
                log.warning(
                    "Reloading model %r, so that all its workers run one version. %s", address, change
                )
                await _replace(loader, model)
            elif model not in fleet.retiring:
                raise LoadError(f"Model {address!r} changed while it was being loaded. {change}")
        if not model.workers.ready_count:
            fleet.hand_over(model)


async def _replace(loader: Loader, model: ServedModel) -> None:
    fleet, address = loader.fleet, model.signature.address
    linked = {each: fleet.loaded[each] for each in fleet.linked_to([address])}

    def concerns(each: str) -> bool:
        return each in linked and fleet.loaded.get(address) is model  # unless a reload gets there first

    def refuse_losses() -> None:
        for each, old in linked.items():
            if old.is_served and each not in update.wanted and not update.awaits_import(each):
                raise LoadError(f"Model {each!r} is no longer in its target. Send SIGHUP to load what is.")

    def give_up(_: list[str], error: Exception) -> NoReturn:
        raise error

    update = Update(loader, loader.origins[address].plan, set(linked.values()), concerns)
    update.on_progress = refuse_losses
    try:
        await update.one_at_a_time(give_up)
    finally:  # stopping the replaced model cancels this, which may be at once
        if update.started:
            log.info("Reloaded %s.", ", ".join(update.started))
