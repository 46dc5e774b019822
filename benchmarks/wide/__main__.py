"""Times everything that users call, each beside the best other way to do the same job. The worst is first.

No two requests are alike, and everyone's answers are checked. For a quick look: --cases csv-1 engine-1
"""

from benchmarks.harness.contenders import FastApi, Mosec, Triton, Unbatch
from benchmarks.harness.report import Report, argument_parser, number
from benchmarks.harness.trials import in_rounds
from benchmarks.wide import over_http, programs, streamed
from benchmarks.wide.case import OURS

CASES = over_http.CASES | streamed.CASES | programs.CASES


def measure(report: Report, name: str) -> tuple[float, dict[str, str]]:
    """Our rate as a multiple of the fastest rival's, and the table's line."""
    case = CASES[name]
    with case.start() as turns:
        measured = in_rounds(report, name, turns, lambda who, seconds: turns[who](seconds))
    per_s = {who: 0 if figures.get("errors") else figures["per_s"] for who, figures in measured.items()}
    ours = per_s.pop(OURS)
    rival = max(per_s, key=per_s.__getitem__)
    ratio = ours / per_s[rival] if per_s[rival] else 0
    return ratio, {
        "Case": f"`{name}`",
        "What is timed": case.title,
        "Each second": case.unit,
        OURS: number(ours) if ours else "failed",
        "Best rival": rival,
        "Its rate": number(per_s[rival]) if per_s[rival] else "failed",
        "Ratio": f"{ratio:.2f}",
    }


def main() -> None:
    report = Report("wide", argument_parser(__doc__, CASES, seconds=0.4))
    report.describe([Unbatch(), Triton(), Mosec(), FastApi()])
    results = sorted((measure(report, name) for name in report.arguments.cases), key=lambda each: each[0])
    report.table("Unbatch beside the best rival, worst first", [line for _, line in results])


if __name__ == "__main__":
    main()
