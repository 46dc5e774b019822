"""`unbatch serve`."""

import argparse
import asyncio
import contextlib
import logging
import signal

import uvloop

from unbatch.api.lifecycle import serve
from unbatch.api.settings import ServerSettings
from unbatch.cli.banner import banner
from unbatch.cli.config import add_model_arguments, add_setting_flags, read_config
from unbatch.cli.logs import set_up_logging
from unbatch.cli.memory import tune_memory
from unbatch.cli.reload import reload_when_asked, watch_files
from unbatch.cli.signals import hold_signals, ignore_signals, release_signals
from unbatch.cli.terminal import Hangups
from unbatch.core.log_relay import relay_output
from unbatch.engine.loading.repository import Repository
from unbatch.engine.plans.plan import Plan
from unbatch.models.errors import LoadError

log = logging.getLogger("unbatch")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="unbatch serve",
        usage="%(prog)s [TARGET ...] [--config FILE] [--init NAME=VALUE] [--SETTING VALUE] ...",
        description="Serves models over HTTP. Each setting is also a TOML key and an UNBATCH_* variable.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "targets",
        nargs="*",
        metavar="TARGET",
        help="file.py, file.py:attr, package.module:attr, model.onnx, or a folder of NAME/VERSION/model.py. "
        "Default: the built-in digits model.",
    )
    add_model_arguments(parser)
    add_setting_flags(parser, "server settings", ServerSettings)
    arguments = parser.parse_intermixed_args(argv)
    relay_output()
    try:
        plan, settings = read_config(arguments)
        set_up_logging(settings.log_format, settings.log_level)
        with contextlib.suppress(asyncio.CancelledError):
            uvloop.run(_run(arguments, plan, settings))
    except LoadError as error:
        log.error("%s", error)
        return 1
    finally:
        ignore_signals()
    return 0


async def _run(arguments: argparse.Namespace, plan: Plan, settings: ServerSettings) -> None:
    loop, this_task = asyncio.get_running_loop(), asyncio.current_task()
    stop: asyncio.Future[None] = loop.create_future()
    reload_asked = asyncio.Event()
    background: list[asyncio.Task[None]] = []

    def on_ready(repository: Repository, url: str, grpc_address: str | None = None) -> None:
        tune_memory()
        background.append(loop.create_task(reload_when_asked(repository, reload_asked)))
        if grpc_address:
            log.info("gRPC is on %s.", grpc_address)
        if settings.log_format == "json":
            log.info("Serving %s on %s.", ", ".join(repository.models), url)
        else:
            print(banner(repository, settings, url), flush=True)

    def on_stop_signal(number: signal.Signals) -> None:
        if not stop.done():
            log.info("Finishing accepted requests. Press Ctrl-C again to stop at once.")
            stop.set_result(None)
            for task in background:
                task.cancel()
        elif number is signal.SIGINT and this_task:
            this_task.cancel()

    hangups = Hangups(reload=reload_asked.set, stop=lambda: on_stop_signal(signal.SIGHUP))
    background.append(loop.create_task(hangups.watch_terminal()))
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, on_stop_signal, number)
    loop.add_signal_handler(signal.SIGHUP, hangups.on_signal)
    release_signals()
    if settings.reload:  # from now, so that an edit made while the models load is not missed
        background.append(loop.create_task(watch_files(plan, arguments.config, reload_asked)))
    await serve(plan, settings, on_ready, stop)
    hold_signals()  # the loop is about to close, and to take its handlers with it
    await asyncio.gather(*background, return_exceptions=True)
