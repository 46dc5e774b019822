"""The entry point of `unbatch load`."""

import sys
from pathlib import Path

import msgspec
import uvloop

from unbatch_client.commands import COULD_NOT_RUN, FAILED, INTERRUPTED, PASSED, STANDARD_OUTPUT
from unbatch_client.errors import UnbatchError
from unbatch_client.load import arguments, results, thresholds, workload
from unbatch_client.load.arguments import Options
from unbatch_client.load.errors import LoadError
from unbatch_client.load.results import Results
from unbatch_client.load.session import Session
from unbatch_client.load.terminal import Terminal


def main(argv: list[str]) -> int:
    """Must run on the main thread, which alone gets signals."""
    options = arguments.parse(argv)
    try:
        return _run(options)
    except (LoadError, UnbatchError, OSError) as error:
        Terminal(sys.stderr).say(f"unbatch load: {error}")
        return COULD_NOT_RUN
    except KeyboardInterrupt:
        return INTERRUPTED


def _run(options: Options) -> int:
    saved = [_labelled(results.read(path), path.stem) for path in options.compare]
    if not options.url:
        _write_report(options, saved)
        return PASSED

    terminal = Terminal(sys.stderr if STANDARD_OUTPUT in (options.json, options.report) else sys.stdout)
    measured = uvloop.run(Session(options, workload.prepare(options), terminal).run())
    failures = list(thresholds.failures(measured, options))
    if options.json:
        _write(options.json, results.to_json(measured))
    terminal.show_conclusions(measured, failures)
    _write_report(options, [*saved, _labelled(measured, "this run" if saved else measured.model)])
    return INTERRUPTED if measured.interrupted else FAILED if failures else PASSED


def _labelled(found: Results, default_label: str) -> Results:
    return msgspec.structs.replace(found, label=found.label or default_label)


def _write_report(options: Options, compared: list[Results]) -> None:
    if options.report:
        from unbatch_client.load.report import render  # matplotlib is slow to import

        _write(options.report, render(compared))


def _write(path: Path, text: str) -> None:
    if path == STANDARD_OUTPUT:
        sys.stdout.write(text)
    else:
        path.write_text(text, encoding="utf-8")
