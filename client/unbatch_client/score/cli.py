"""The entry point of `unbatch score`."""

import argparse
import asyncio
import contextlib
import gc
import hashlib
import signal
import sys
from pathlib import Path

from tqdm import tqdm

from unbatch_client import commands
from unbatch_client.client import Client
from unbatch_client.errors import UnbatchError
from unbatch_client.files.reader import INPUT_FORMATS, InputFile
from unbatch_client.load import argument_types as types
from unbatch_client.load.wording import printable
from unbatch_client.metadata import ModelMetadata
from unbatch_client.score.formats import CsvFormat, JsonLinesFormat
from unbatch_client.score.output import Output
from unbatch_client.score.scorer import Scorer

_FORMATS = {".csv": CsvFormat, ".jsonl": JsonLinesFormat, ".ndjson": JsonLinesFormat, "": JsonLinesFormat}


def main(argv: list[str]) -> int:
    """Must run on the main thread, which alone gets signals."""
    options = _parse(argv)
    # A block is many small lists. By default, looking for cycles among them takes a tenth of the time.
    gc.set_threshold(50_000)
    try:
        tls = commands.trusting(options.ca_file)
        with Client(options.url, api_key=options.api_key, tls=tls) as client:
            model, binary = client.metadata(options.model), commands.takes_binary(client)
        scorer = Scorer(
            options.url,
            options.model,
            model,
            dict(options.parameters),
            api_key=options.api_key,
            tls=tls,
            binary=binary,
            max_connections=options.concurrency,
        )
        return asyncio.run(_run(options, model, scorer))
    except BrokenPipeError:  # the output's reader has had enough, as `head` does
        return commands.COULD_NOT_RUN
    except (UnbatchError, OSError, ValueError) as error:
        _say(f"unbatch score: {error}")
        return commands.COULD_NOT_RUN
    except (KeyboardInterrupt, asyncio.CancelledError):
        return commands.INTERRUPTED


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="unbatch score",
        usage="%(prog)s URL --model NAME INPUT --output FILE [--keep COLUMN]... [options]",
        description="Runs every row of a file through a served model, and writes a line for each, in order. "
        "If it is interrupted, the same command goes on from where it stopped.",
        epilog="Exit code: 0 all rows scored, 1 some rows failed, 2 couldn't finish, 130 interrupted.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    # fmt: off
    add("url", metavar="URL", help="such as http://127.0.0.1:8000")
    add("input", metavar="INPUT", type=Path, help=INPUT_FORMATS)
    add("--model", metavar="NAME", required=True, help="the model to call")
    add("--output", metavar="FILE", required=True, type=types.output_path,
        help=".jsonl or .csv; - is standard output")
    add("--keep", metavar="COLUMN", action="append", default=[], help="copy this column to the output")
    add("--parameter", metavar="NAME=VALUE", dest="parameters", type=types.parameter, action="append",
        default=[], help="a parameter for every row")
    add("--concurrency", metavar="N", type=types.count, default=16,
        help="requests in flight (default: %(default)s)")
    # fmt: on
    commands.add_charset_argument(parser)
    commands.add_access_arguments(parser)
    options = parser.parse_intermixed_args(argv)
    options.keep = list(dict.fromkeys(options.keep))
    if options.output.suffix.lower() not in _FORMATS:
        parser.error("--output must end in .jsonl or .csv")
    if options.output != commands.STANDARD_OUTPUT and _is_within(options.output, options.input):
        parser.error("--output must not be the input, or be inside it")
    return options


def _is_within(output: Path, source: Path) -> bool:
    """Files are compared, and not their names, since links give a file several."""
    target = output.resolve()
    return source.exists() and any(
        each.exists() and each.samefile(source) for each in [target, *target.parents]
    )


def _job_digest(options: argparse.Namespace, model: ModelMetadata) -> str:
    """All that must be the same for a run to resume. The server may have moved."""
    files = sorted(options.input.rglob("*")) if options.input.is_dir() else [options.input]
    digest = hashlib.sha256(
        repr((options.model, model, options.keep, options.parameters, options.charset)).encode()
    )
    for file in filter(Path.is_file, files):
        status = file.stat()
        digest.update(repr((file.name, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()


async def _run(options: argparse.Namespace, model: ModelMetadata, scorer: Scorer) -> int:
    this_task = asyncio.current_task()
    assert this_task
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, this_task.cancel)
    async with scorer:
        await scorer.check_parameters()
        with InputFile(options.input, model, options.keep, charset=options.charset) as file:
            layout = _FORMATS[options.output.suffix.lower()](model, file.kept_names)
            with Output(options.output, _job_digest(options, model), layout.header) as output:
                if output.progress.rows:
                    _say(f"Resuming after {output.progress.rows:,} rows.")
                try:
                    await _score_rest(file, scorer, layout, output, options.concurrency)
                except BaseException:
                    if output.can_resume and output.progress.rows:
                        _say(f"Stopped after {output.progress.rows:,} rows. Run it again to go on.")
                    raise
    done = output.progress
    _say(f"{done.rows - done.errors:,} scored and {done.errors:,} failed, from {file}.")
    return commands.FAILED if done.errors else commands.PASSED


async def _score_rest(
    file: InputFile, scorer: Scorer, layout: JsonLinesFormat, output: Output, concurrency: int
) -> None:
    file.skip(output.progress.rows)
    with tqdm(initial=output.progress.rows, unit=" rows", unit_scale=True, leave=False, disable=None) as bar:
        async with contextlib.aclosing(scorer.score(file, concurrency)) as blocks:
            async for block, outputs in blocks:
                row_count = len(block.places)
                errors = {at: file.describe_error(block, at) for at in sorted(block.errors)}
                if errors and not output.progress.errors:
                    _say(f"The first row to fail is {errors[min(errors)]}")
                output.write(layout.lines(block, outputs, errors), row_count, len(errors))
                bar.total = file.total_rows
                bar.update(row_count)


def _say(text: str) -> None:
    tqdm.write(printable(text), file=sys.stderr)
