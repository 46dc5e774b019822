"""The `unbatch` command."""

import argparse
import sys
from importlib import import_module

from unbatch.cli.memory import collect_rarely
from unbatch.cli.signals import hold_signals

# Each module has main(argv) -> exit code, and is imported only when it is asked for.
_COMMANDS = {
    "serve": ("unbatch.cli.serve", "serve models over HTTP"),
    "check": ("unbatch.cli.check", "test whether a model is safe to batch, and what batching gains"),
    "score": ("unbatch_client.score.cli", "run every row of a file through a served model"),
    "load": ("unbatch_client.load.cli", "load test a server"),
}


def main() -> int:
    if sys.argv[1:2] == ["serve"]:
        hold_signals()  # now, as importing the server takes a while
        collect_rarely()
    parser = argparse.ArgumentParser(prog="unbatch", description="A batching inference server.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, summary) in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    module, _ = _COMMANDS[parser.parse_args(sys.argv[1:2]).command]
    exit_code: int = import_module(module).main(sys.argv[2:])
    return exit_code
