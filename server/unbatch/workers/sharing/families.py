"""Decides whether a worker is forked or started afresh, and keeps a template while it has workers."""

import asyncio
import logging
import os
import sys
from collections.abc import Hashable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from unbatch.workers.messages import Call, Failure
from unbatch.workers.model_worker import ModelWorker
from unbatch.workers.sharing.import_log import ImportLog
from unbatch.workers.sharing.kinship import named_libraries, own_package
from unbatch.workers.sharing.template import Template, Unshareable
from unbatch.workers.sharing.watcher import has_prepared_for_imports
from unbatch.workers.spawn import spawn_afresh
from unbatch.workers.threads import worker_environment

log = logging.getLogger("unbatch")

_LEAST_WORKERS_TO_SHARE = 3  # the first worker and the template each hold a copy, so two would gain nothing
_LEAST_IMPORT_LIMIT_S = 5
_IMPORT_LIMIT_PER_FIRST_IMPORT = 3


class Surroundings(NamedTuple):
    """What a library may notice as it is imported, and the event loop that the workers belong to."""

    threads: int
    gpu: str | None
    environment: frozenset[tuple[str, str]]
    folder_inode: int
    import_path: tuple[str, ...]
    own_package: str
    loop: asyncio.AbstractEventLoop


@dataclass
class Family:
    surroundings: Surroundings
    libraries: frozenset[str]  # that its targets name
    import_log: ImportLog = field(default_factory=ImportLog)
    size: int = 0  # with the workers that wait to start
    can_share: bool = True
    loners: set[Hashable] = field(default_factory=set)  # code that has to import its libraries itself


@dataclass
class Member:
    family: Family
    code: Hashable  # a target, with its file's text
    is_first: bool
    is_forked: bool = False
    at_end: ExitStack = field(default_factory=ExitStack)


_families: dict[Hashable, Family] = {}
_templates: dict[Hashable, Template] = {}
_members: dict[ModelWorker, Member] = {}


async def start_worker(
    target: str | bytes, source: bytes | None, threads: int, gpu: str | None, *, may_fork: bool
) -> ModelWorker:
    """Ask `must_start_afresh` after each step of its loading."""
    # macOS's own libraries don't survive a fork, and only Linux lets the server adopt the workers.
    if sys.platform != "linux" or not (libraries := named_libraries(target, source)):
        return ModelWorker(threads, gpu)
    member = _join_family(_surroundings(target, threads, gpu), libraries, (target, source))
    with ExitStack() as on_failure:
        on_failure.enter_context(member.at_end)
        if member.is_first:
            import_log = member.family.import_log.descriptor
            spawn = partial(spawn_afresh, import_log=import_log, own_package=own_package(target))
            worker = ModelWorker(threads, gpu, spawn)
        else:
            worker = (may_fork and await _fork(member)) or ModelWorker(threads, gpu)
        on_failure.pop_all()
    _members[worker] = member
    member.at_end.callback(_members.pop, worker)
    asyncio.create_task(worker.wait()).add_done_callback(lambda _: member.at_end.close())
    return worker


async def must_start_afresh(worker: ModelWorker, reply: object, *, is_loaded: bool = False) -> bool:
    """Whether `reply`, to a step of loading, might have been different had the worker not been forked."""
    if not (member := _members.get(worker)) or not (member.is_first or member.is_forked):
        return False
    if isinstance(reply, Failure):
        return member.is_forked
    if await worker.ask(Call(has_prepared_for_imports, ())) is True:
        member.family.loners.add(member.code)
    if member.is_first and is_loaded:
        member.family.import_log.finish()
    return member.is_forked and member.code in member.family.loners


def _surroundings(target: str | bytes, threads: int, gpu: str | None) -> Surroundings:
    environment = frozenset(worker_environment(threads, gpu).items())
    folder_inode, loop = os.stat(".").st_ino, asyncio.get_running_loop()
    return Surroundings(threads, gpu, environment, folder_inode, tuple(sys.path), own_package(target), loop)


def _join_family(surroundings: Surroundings, libraries: frozenset[str], code: Hashable) -> Member:
    def leave() -> None:
        family.size -= 1
        if member.is_first:
            family.import_log.finish()
        if not family.size:
            del _families[key]

    if (key := (surroundings, libraries)) not in _families:
        _families[key] = Family(surroundings, libraries)
    family = _families[key]
    member = Member(family, code, is_first=not family.size)
    family.size += 1
    member.at_end.callback(leave)
    return member


async def _fork(member: Member) -> ModelWorker | None:
    """None if it is better started afresh."""
    family = member.family
    await asyncio.sleep(0)  # so that all who start together are counted
    if family.size < _LEAST_WORKERS_TO_SHARE or member.code in family.loners:
        return None
    modules = await family.import_log.modules()
    limit_s = _LEAST_IMPORT_LIMIT_S + _IMPORT_LIMIT_PER_FIRST_IMPORT * family.import_log.duration_s
    if not (packages := frozenset(name.partition(".")[0] for name in modules) - {"numpy"}):
        return None
    while family.can_share and member.code not in family.loners:
        with ExitStack() as using:
            template = _use_template(family.surroundings, packages, using)
            try:
                worker = await template.fork(modules, family.surroundings.own_package, limit_s)
            except (Unshareable, OSError) as error:
                # One that used to work has been killed, or has seen a library upgraded. Another may do.
                if family.can_share and not template.has_forked:
                    family.can_share = False
                    names = ", ".join(sorted(family.libraries))
                    why = error if isinstance(error, Unshareable) else f"in a template failed: {error!r}"
                    log.info(
                        "Workers that use %s can't share their libraries. Importing them %s.", names, why
                    )
            else:
                member.is_forked = True
                member.at_end.enter_context(using.pop_all())
                return worker
    return None


def _use_template(surroundings: Surroundings, packages: frozenset[str], using: ExitStack) -> Template:
    """Families whose first workers turn out to import the same packages have the same template."""

    def release() -> None:
        template.users -= 1
        if not template.users:
            template.close()
            if _templates.get(key) is template:
                del _templates[key]

    if (key := (surroundings, packages)) not in _templates or not _templates[key].is_usable:
        _templates[key] = Template(surroundings.threads, surroundings.gpu)
    template = _templates[key]
    template.users += 1
    using.callback(release)
    return template
