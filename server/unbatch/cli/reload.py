"""Loading a new version of the models, on SIGHUP or when their files change."""

import asyncio
import logging
import os
from pathlib import Path

from unbatch.engine.loading.repository import Repository
from unbatch.engine.plans.folders import is_folder_target
from unbatch.engine.plans.plan import Plan
from unbatch.models.targets import is_file_target, split_target

log = logging.getLogger("unbatch")


async def reload_when_asked(repository: Repository, asked: asyncio.Event) -> None:
    while await asked.wait():
        asked.clear()
        repository.reload()


async def watch_files(plan: Plan, config: Path | None, changed: asyncio.Event) -> None:
    """Watches the config file, and the Python and ONNX files beside and below each target."""
    import watchfiles

    targets = [target for target in plan.all_targets if isinstance(target, str)]
    config = config.absolute() if config else None
    is_code = watchfiles.PythonFilter(extra_extensions=[".onnx"])
    is_wanted = watchfiles.DefaultFilter()
    roots = {Path(target).absolute() for target in targets if is_folder_target(target)}

    def matters(change: watchfiles.Change, path: str) -> bool:
        # A folder that is moved into place brings no event for the files in it.
        is_moved = not Path(path).suffix and not os.path.isfile(path) and roots & {*Path(path).parents[:2]}
        return is_code(change, path) or Path(path) == config or bool(is_moved and is_wanted(change, path))

    changes = watchfiles.awatch(
        *{_folder_of(target).absolute() for target in targets} | ({config.parent} if config else set()),
        watch_filter=matters,
        ignore_permission_denied=True,
    )
    try:
        async for _ in changes:
            changed.set()
    except (OSError, RuntimeError) as error:
        log.error("Can't watch the models' files, so only SIGHUP will reload them: %s", error)


def _folder_of(target: str) -> Path:
    if is_file_target(target):
        return Path(split_target(target)[0]).parent
    return Path(target) if is_folder_target(target) else Path()
