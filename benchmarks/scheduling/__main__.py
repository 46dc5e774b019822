"""How well the default scheduling does, from a lone caller to 32 times capacity."""

from benchmarks.harness.contenders import PEERS, Unbatch
from benchmarks.harness.process import allow_many_connections
from benchmarks.harness.report import Report, argument_parser
from benchmarks.scheduling import (
    busy_worker,
    embeddings,
    fixed_settings,
    overload,
    overload_chart,
    queue_depth,
)

CASES = {
    "fixed-settings": fixed_settings.run,
    "deadlines": overload.run_deadlines,
    "hang-ups": overload.run_hang_ups,
    "busy-worker": busy_worker.run,
    "embeddings": embeddings.run,
    "queue-depth": queue_depth.run,
    "chart": overload_chart.run,
}


def main() -> None:
    parser = argument_parser(__doc__, CASES, seconds=5, peers=overload_chart.CHARTED_PEERS)
    parser.add_argument("--costs", nargs="+", choices=list(fixed_settings.COSTS), help="For fixed-settings.")
    parser.add_argument("--loads", nargs="+", choices=list(fixed_settings.LOADS), help="For fixed-settings.")
    parser.epilog = (
        "An overload lasts --seconds, and runs once. Measurements that are repeated for --rounds, "
        "or for each point of the chart, last a fraction of it."
    )
    report = Report("scheduling", parser)
    peers = report.arguments.peers if "chart" in report.arguments.cases else []
    report.describe([Unbatch(), *(PEERS[name]() for name in peers)])
    allow_many_connections()
    for case in report.arguments.cases:
        CASES[case](report)


if __name__ == "__main__":
    main()
