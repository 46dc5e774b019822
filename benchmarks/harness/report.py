"""A benchmark's arguments, and its output: Markdown on standard output, JSON in benchmarks/results/."""

import argparse
import json
import platform
import re
import sys
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from benchmarks.harness.contenders import Contender
from benchmarks.harness.environments import ROOT
from unbatch.workers.threads import usable_cores

Figures = dict[str, float]

_RESULTS = ROOT / "benchmarks" / "results"


def argument_parser(
    description: str | None,
    cases: Collection[str],
    seconds: float,
    rounds: int = 3,
    peers: Collection[str] = (),
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--cases", nargs="+", choices=list(cases), default=list(cases), help="Default: all.")
    if peers:
        parser.add_argument(
            "--peers", nargs="*", choices=list(peers), default=list(peers), help="Default: all."
        )
    parser.add_argument(
        "--rounds",
        type=int,
        default=rounds,
        help=f"Rates are means over these, and times medians. Default: {rounds}.",
    )
    parser.add_argument(
        "--seconds", type=float, default=seconds, help=f"Per measurement. Default: {seconds}."
    )
    return parser


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def progress(label: str, figures: Figures) -> None:
    print(f"{label}:", *(f"{name}={number(value)}" for name, value in figures.items()), file=sys.stderr)


class Report:
    def __init__(self, name: str, parser: argparse.ArgumentParser) -> None:
        self.arguments = parser.parse_args()
        self._is_whole = all(
            getattr(self.arguments, choice, None) == parser.get_default(choice)
            for choice in ("cases", "peers")
        )
        self._path = _RESULTS / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}.json"
        self._saved: dict[str, Any] = {"arguments": vars(self.arguments), "hardware": _hardware()}
        _RESULTS.mkdir(exist_ok=True)

    def describe(self, contenders: Iterable[Contender]) -> None:
        """Prints the hardware and the versions. That installs whichever contenders are missing."""
        versions = {contender.name: contender.versions() for contender in contenders}
        self.keep("versions", versions)
        busy_percent = psutil.cpu_percent(interval=0.5)
        self.keep("busy_percent_before", busy_percent)
        print(f"{self._saved['hardware']}, {busy_percent:.0f}% busy beforehand. It also makes the load.\n")
        print(*(f"- {name}: {text}" for name, text in versions.items()), sep="\n", flush=True)

    def table(self, title: str, rows: Sequence[Mapping[str, object]]) -> None:
        self.keep(title, rows)
        lines = [
            list(rows[0]),
            ["---"] * len(rows[0]),
            *([str(cell) for cell in row.values()] for row in rows),
        ]
        print(f"\n### {title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)

    def keep(self, name: str, data: object) -> None:
        """Saves at once, so that an interrupted run leaves what it had."""
        self._saved[name] = data
        self._path.write_text(json.dumps(self._saved, indent=1, default=str))

    def chart_path(self, name: str) -> Path:
        """Only a run of every case and peer replaces the chart in the docs."""
        return (ROOT / "docs" / "images" if self._is_whole else _RESULTS) / f"{name}.svg"


def _hardware() -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{usable_cores()} cores of {named[1] if named else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}"
    )
