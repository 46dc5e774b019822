"""Loading a new version of the models, on SIGHUP or when their files change."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from unbatch.engine.plan import Plan
from unbatch.engine.repository import Repository
from unbatch.models.errors import LoadError
from unbatch.models.targets import is_file_target, split_target

log = logging.getLogger("unbatch")


async def reload_when_asked(
    repository: Repository, read_plan: Callable[[], Plan], asked: asyncio.Event
) -> None:
    """Each reload cancels the one before, so that a version which hangs as it loads can be corrected."""
    await asked.wait()
    while True:
        asked.clear()
        async with asyncio.TaskGroup() as tasks:
            reloading = tasks.create_task(_reload(repository, read_plan))
            await asked.wait()
            reloading.cancel()


async def _reload(repository: Repository, read_plan: Callable[[], Plan]) -> None:
    log.info("Reloading.")
    try:
        await repository.load(read_plan())
    except Exception as error:
        is_explained = isinstance(error, LoadError | OSError)
        log.error(
            "The reload failed, and the old version is still serving. %s", error, exc_info=not is_explained
        )
    else:
        log.info("Reloaded %s.", ", ".join(repository.models))


async def watch_files(plan: Plan, config: Path | None, changed: asyncio.Event) -> None:
    """Watches the config file, and the Python and ONNX files beside and below each target."""
    import watchfiles

    targets = [target for target in plan.all_targets if isinstance(target, str)]
    folders = {Path(split_target(each)[0]).parent if is_file_target(each) else Path() for each in targets}
    config = config.absolute() if config else None
    is_code = watchfiles.PythonFilter(extra_extensions=[".onnx"])
    changes = watchfiles.awatch(
        *{folder.absolute() for folder in folders} | ({config.parent} if config else set()),
        watch_filter=lambda change, path: is_code(change, path) or Path(path) == config,
        ignore_permission_denied=True,
    )
    try:
        async for _ in changes:
            changed.set()
    except (OSError, RuntimeError) as error:
        log.error("Can't watch the models' files, so only SIGHUP will reload them: %s", error)
