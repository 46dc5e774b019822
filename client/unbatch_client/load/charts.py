"""The report's charts, as SVG."""

import io
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import matplotlib
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from unbatch_client.load.results import Results, Run
from unbatch_client.load.wording import figure, printable

SIZE_INCHES = (6.2, 3.6)
PALETTES = ("Blues", "Oranges", "Greens", "Purples", "Reds", "Greys")
GREY = "#57606a"
MAX_NAME_LENGTH = 24
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a label may hold dollar signs
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebee",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
}


@dataclass(frozen=True)
class Trace:
    """A run as it appears in the charts."""

    run: Run
    name: str
    color: str


Groups: TypeAlias = Sequence[Sequence[Trace]]  # the runs of each compared result, by rising load
Chart: TypeAlias = Callable[[Axes, Groups], None]


def traces_of(compared: Sequence[Results]) -> list[list[Trace]]:
    """Compared results differ in hue, and their runs darken with load. A lone result gets every hue."""
    groups = []
    for position, results in enumerate(compared):
        is_alone = len(compared) == 1
        palette = matplotlib.colormaps["viridis_r" if is_alone else PALETTES[position % len(PALETTES)]]
        prefix = "" if is_alone else f"{printable(results.label)[:MAX_NAME_LENGTH]}: "
        runs = sorted(results.runs, key=lambda run: run.load.concurrency or run.load.rate or 0)
        lightest = 0.1 if is_alone else 0.35
        shades = [lightest + (1 - lightest) * (rank + 0.5) / len(runs) for rank in range(len(runs))]
        groups.append(
            [
                Trace(run, f"{prefix}{run.load}", to_hex(palette(shade)))
                for run, shade in zip(runs, shades, strict=True)
            ]
        )
    return groups


def to_svg(chart: Chart, groups: Groups) -> str:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        canvas = Figure(figsize=SIZE_INCHES, layout="constrained")
        chart(canvas.subplots(), groups)
        svg = io.StringIO()
        canvas.savefig(svg, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def latency_against_throughput(axes: Axes, groups: Groups) -> None:
    for group in filter(None, groups):
        throughputs = [trace.run.requests_per_second for trace in group]
        colors = [trace.color for trace in group]
        line_color = GREY if len(groups) == 1 else colors[len(colors) // 2]
        for percentile, style, marker in (("p50", "-", "o"), ("p99", "--", "^")):
            latencies_ms = _with_gaps(getattr(trace.run.latency_ms, percentile) for trace in group)
            axes.plot(throughputs, latencies_ms, style, color=line_color, linewidth=1)
            axes.scatter(throughputs, latencies_ms, c=colors, marker=marker, zorder=3)
    axes.set_xlabel("answers a second")
    axes.set_xlim(0, 1.05 * max([trace.run.requests_per_second for trace in _all(groups)] + [1]))
    axes.xaxis.set_major_formatter(_FIGURES)
    _latency_axis(axes)
    _key(axes, p50={"marker": "o"}, p99={"marker": "^", "linestyle": "--"})


def percentiles(axes: Axes, groups: Groups) -> None:
    for trace in _all(groups):
        curve = [point for point in trace.run.latency_percentiles_ms if point[0] < 100]
        nines = [-math.log10(1 - percentile / 100) for percentile, _ in curve]
        axes.plot(nines, [latency_ms for _, latency_ms in curve], color=trace.color)
    ticks = [math.log10(2), *range(1, int(axes.get_xlim()[1]) + 1)]
    axes.set_xticks(ticks, [f"p{100 - 100 * 0.1**nines:.9g}" for nines in ticks])
    axes.set_xlabel("percentile")
    _latency_axis(axes)


def latency_over_time(axes: Axes, groups: Groups) -> None:
    for trace in _all(groups):
        moments = trace.run.timeline
        seconds = [moment.end_s for moment in moments]
        axes.plot(seconds, _with_gaps(moment.p50_ms for moment in moments), color=trace.color)
        p99_ms = _with_gaps(moment.p99_ms for moment in moments)
        axes.plot(seconds, p99_ms, "^", color=trace.color, markersize=2.5, alpha=0.7)
    axes.set_xlabel("seconds into the run")
    _latency_axis(axes)
    _key(axes, p50={}, p99={"marker": "^", "markersize": 4, "linestyle": ""})


def throughput_over_time(axes: Axes, groups: Groups) -> None:
    for trace in _all(groups):
        moments = [moment for moment in trace.run.timeline if moment.end_s <= trace.run.duration_s]
        seconds = [moment.end_s for moment in moments]
        axes.plot(seconds, [moment.requests_per_second for moment in moments], color=trace.color)
        if trace.run.errors:
            axes.plot(seconds, [moment.errors_per_second for moment in moments], ":", color=trace.color)
    axes.set(xlabel="seconds into the run", ylabel="requests a second")
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(_FIGURES)
    _key(axes, answers={}, errors={"linestyle": ":"})


def batch_sizes(axes: Axes, groups: Groups) -> None:
    traces = _all(groups)
    full_area = min(500, (150 / max(len(traces), 1)) ** 2)
    for row, trace in enumerate(traces):
        counts = trace.run.requests_by_batch_size
        areas = [full_area * count / sum(counts.values()) for count in counts.values()]
        axes.scatter(list(counts), [row] * len(counts), areas, trace.color, alpha=0.8, linewidths=0)
    largest = max([size for trace in traces for size in trace.run.requests_by_batch_size] + [4])
    axes.set_xlim(0.75, largest * 1.3)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(_FIGURES)
    axes.set_xlabel("rows in the batch (area is the share of requests)")
    _row_per_run(axes, traces)


def queue_against_compute(axes: Axes, groups: Groups) -> None:
    traces = _all(groups)
    colors = {"queue": "#e3a008", "compute": "#1f6feb", "network and the rest": "#c9d1d9"}
    for row, trace in enumerate(traces):
        queue_ms, compute_ms = trace.run.queue_ms.mean, trace.run.compute_ms.mean
        if queue_ms is None or compute_ms is None:
            continue
        total_ms = queue_ms + compute_ms + max(trace.run.mean_elsewhere_ms or 0, 0.001)
        ends = [0, 100 * queue_ms / total_ms, 100 * (queue_ms + compute_ms) / total_ms, 100]
        widths = [end - start for start, end in itertools.pairwise(ends)]
        axes.barh(row, widths, 0.6, ends[:-1], color=list(colors.values()))
        axes.text(101, row, f"{figure(total_ms)} ms", va="center")
    axes.set(xlabel="percent of an answer's mean latency", xlim=(0, 100))
    _row_per_run(axes, traces)
    _key(axes, **{part: {"color": color, "linewidth": 6} for part, color in colors.items()})


_FIGURES = FuncFormatter(lambda value, _: figure(value))


def _all(groups: Groups) -> list[Trace]:
    return [trace for group in groups for trace in group]


def _with_gaps(values: Iterable[float | None]) -> list[float]:
    return [value or math.nan for value in values]


def _latency_axis(axes: Axes) -> None:
    axes.set_ylabel("latency, ms")
    low_ms, high_ms = axes.dataLim.intervaly
    if not 0 < low_ms <= high_ms:
        return  # nothing was answered
    axes.set_ylim(low_ms / 1.6, high_ms * 1.6)
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high_ms < 300 * low_ms else (1,)))
    axes.yaxis.set_major_formatter(_FIGURES)
    axes.yaxis.set_minor_formatter(NullFormatter())


def _row_per_run(axes: Axes, traces: Sequence[Trace]) -> None:
    axes.set_yticks(range(len(traces)), [trace.name for trace in traces])
    axes.set_ylim(len(traces) - 0.4, -0.6)
    if not any(trace.run.requests_by_batch_size for trace in traces):
        axes.text(0.5, 0.5, "No reply had a Server-Timing header.", ha="center", transform=axes.transAxes)


def _key(axes: Axes, **styles: dict[str, Any]) -> None:
    """Explains the marks. The table above the charts explains the colours of the runs."""
    handles = [Line2D([], [], **{"color": GREY, **style}) for style in styles.values()]
    axes.legend(handles, list(styles), loc="lower right", bbox_to_anchor=(1, 1), ncols=len(styles))
