"""The command line of `unbatch load`."""

import argparse
from dataclasses import dataclass
from pathlib import Path

from unbatch_client.commands import add_access_arguments, add_charset_argument
from unbatch_client.files.reader import INPUT_FORMATS
from unbatch_client.load import argument_types as types
from unbatch_client.load.arrivals import ARRIVALS
from unbatch_client.load.generated import Range
from unbatch_client.wire.codec import Parameter


@dataclass(frozen=True)
class Options:
    url: str  # empty when only saved results are reported
    model: str
    api_key: str | None
    ca_file: Path | None
    timeout_s: float

    concurrency: list[int]
    rate: list[float]
    find_max_rate: bool
    duration_s: float
    warmup_s: float
    arrivals: str
    burst_size: int
    max_connections: int

    inputs: Path | None
    charset: str | None
    example: bool
    dims: list[tuple[str, Range]]
    values: list[tuple[str, Range]]
    rows: int
    samples: int | None
    seed: int
    parameters: list[tuple[str, Parameter]]
    encoding: str | None

    deadline_ms: float
    send_deadline: bool
    percentile: float
    verify: bool
    tolerance: float | None
    max_p50_ms: float | None
    max_p99_ms: float | None
    max_error_fraction: float | None
    min_throughput: float | None
    min_on_time_fraction: float | None

    json: Path | None
    report: Path | None
    compare: list[Path]
    label: str


def parse(argv: list[str]) -> Options:
    parser = argparse.ArgumentParser(
        prog="unbatch load",
        usage="%(prog)s URL --model NAME (--concurrency N | --rate R | --find-max-rate) [options]\n"
        "       %(prog)s --compare FILE.json... --report FILE.html",
        description="Load-test a model on any server that speaks the Open Inference Protocol (v2).",
        epilog="Exit code: 0 passed, 1 failed a threshold or --verify, 2 couldn't run, 130 stopped early.",
        allow_abbrev=False,
    )
    for add_arguments in (_add_server, _add_load, _add_inputs, _add_checks, _add_outputs):
        add_arguments(parser)
    options = Options(**vars(parser.parse_args(argv)))
    if problem := _conflict(options):
        parser.error(problem)
    return options


def _conflict(options: Options) -> str | None:
    has_load = options.concurrency or options.rate or options.find_max_rate
    read = {path.resolve() for path in [options.inputs, *options.compare] if path}
    written = [path.resolve() for path in (options.json, options.report) if path]
    if options.compare and not options.report:
        return "--compare needs --report"
    if read.intersection(written) or len(set(written)) < len(written):
        return "--json and --report each need a file that the command doesn't otherwise use"
    if options.compare and not (options.url or has_load or options.json):
        return None
    if not (options.url and options.model):
        return "give the server's URL and --model"
    if not has_load:
        return "give one of --concurrency, --rate and --find-max-rate"
    if options.inputs and options.example:
        return "give only one of --inputs and --example"
    if (options.inputs or options.example) and (options.dims or options.values):
        return "--dim and --values shape generated inputs, so they don't go with --inputs or --example"
    if options.concurrency and options.arrivals != ARRIVALS[0]:
        return "--arrivals goes with --rate or --find-max-rate"
    return None


# fmt: off
def _add_server(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("server")
    add = group.add_argument
    add("url", metavar="URL", nargs="?", default="", help="such as http://127.0.0.1:8000")
    add("--model", metavar="NAME", default="", help="the model to call")
    add_access_arguments(group)
    add("--timeout", metavar="S", dest="timeout_s", type=types.positive, default=30.0,
        help="give up on a request after this many seconds (default: %(default)g)")


def _add_load(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("load")
    add = group.add_mutually_exclusive_group().add_argument
    add("--concurrency", metavar="N[,N...]", type=types.list_of(types.count), default=[],
        help="callers that each send again as soon as they are answered")
    add("--rate", metavar="R[,R...]", type=types.list_of(types.positive), default=[],
        help="requests a second, sent whether or not the server keeps up")
    add("--find-max-rate", action="store_true",
        help="search for the highest rate that keeps --percentile within --deadline-ms")
    add = group.add_argument
    add("--duration", metavar="S", dest="duration_s", type=types.positive, default=10.0,
        help="seconds for each run (default: %(default)g)")
    add("--warmup", metavar="S", dest="warmup_s", type=types.not_negative, default=0.0,
        help="seconds of unrecorded load before each run (default: %(default)g)")
    add("--arrivals", choices=ARRIVALS, default=ARRIVALS[0],
        help="how a rate is spread (default: %(default)s)")
    add("--burst-size", metavar="N", type=types.count, default=32,
        help="requests that arrive together under `--arrivals bursts` (default: %(default)s)")
    add("--max-connections", metavar="N", type=types.count, default=1000,
        help="requests in flight under a rate; more wait their turn (default: %(default)s)")


def _add_inputs(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("inputs")
    add = group.add_argument
    add("--inputs", metavar="PATH", type=Path,
        help=f"{INPUT_FORMATS} (default: random values)")
    add_charset_argument(group)
    add("--example", action="store_true",
        help="send the model's own example (the default if it refuses random values)")
    add("--dim", metavar="NAME=LOW:HIGH", dest="dims", type=types.named_range(types.count),
        action="append", default=[], help="the sizes of a variable dimension (default: 8:32)")
    add("--values", metavar="INPUT=LOW:HIGH", type=types.named_range(types.finite), action="append",
        default=[], help="an input's range (default: floats 0:1, integers 0:99, words in a string 4:16)")
    add("--rows", metavar="N", type=types.count, default=1, help="rows in a request (default: %(default)s)")
    add("--samples", metavar="N", type=types.count,
        help="different requests to cycle through (default: 256 generated, or a file's first 100,000)")
    add("--seed", metavar="N", type=types.whole, default=0,
        help="for inputs and arrivals (default: %(default)s)")
    add("--parameter", metavar="NAME=VALUE", dest="parameters", type=types.parameter, action="append",
        default=[], help="a parameter for every request")
    add("--encoding", choices=("binary", "json"), help="default: binary, if the server offers it")


def _add_checks(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("checks").add_argument
    add("--deadline-ms", metavar="MS", type=types.positive, default=100.0,
        help="an answer within this is on time (default: %(default)g)")
    add("--send-deadline", action="store_true", help="tell the server the deadline, so that it can shed load")
    add("--percentile", metavar="P", type=types.percentile, default=99.0,
        help="for --find-max-rate (default: %(default)g)")
    add("--verify", action="store_true", help="compare every answer with the same input's answer alone")
    add("--tolerance", metavar="X", type=types.not_negative,
        help="the relative difference that --verify allows in floats (default: 1e-4, or 2e-2 for 16 bits)")
    add("--max-p50-ms", metavar="MS", type=types.positive, help="fail above this median latency")
    add("--max-p99-ms", metavar="MS", type=types.positive, help="fail above this 99th percentile")
    add("--max-error-fraction", metavar="X", type=types.fraction, help="fail above this share of errors")
    add("--min-throughput", metavar="R", type=types.positive, help="fail below this many answers a second")
    add("--min-on-time-fraction", metavar="X", type=types.fraction, help="fail below this share on time")


def _add_outputs(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("outputs").add_argument
    add("--json", metavar="FILE", type=types.output_path, help="save the results; - is standard output")
    add("--report", metavar="FILE.html", type=types.output_path, help="write a self-contained report")
    add("--compare", metavar="FILE.json", type=Path, nargs="+", action="extend", default=[],
        help="saved results to show in the report as well")
    add("--label", metavar="TEXT", default="",
        help="what reports call these results (default: the file's name)")
# fmt: on
