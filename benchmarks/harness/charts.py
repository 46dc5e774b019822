"""The charts in the docs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.harness.report import number

_COLORS = {"Unbatch": "#0072b2", "Triton": "#009e73", "mosec": "#d55e00"}
_OTHER_COLOR = "#999999"
_LINE_WIDTHS = {"Unbatch": 7, "Triton": 3.5, "mosec": 1.5}  # so that lines which coincide all show


def draw_bars(panels: Mapping[str, Mapping[str, float]], path: Path) -> None:
    """A panel for each title, with a bar for each server."""
    rows = -(-len(panels) // 2)
    figure = Figure(figsize=(9, 1.9 * rows), layout="constrained")
    for position, (title, values) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, 2, position)
        colors = [_COLORS["Unbatch"] if name == "Unbatch" else _OTHER_COLOR for name in values]
        bars = axes.barh(list(values), list(values.values()), color=colors)
        axes.bar_label(bars, fmt=number, padding=3)
        axes.set_title(title, loc="left", fontsize=10)
        axes.invert_yaxis()
        axes.margins(x=0.18)
        axes.set_xticks([])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    _save(figure, path)


def draw_overload(loads: Sequence[float], percents: Mapping[str, Sequence[float]], path: Path) -> None:
    """A line for each server. One named "SERVER, VARIANT" is dashed, in its server's color."""
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.add_subplot()
    for label, values in percents.items():
        server, _, variant = label.partition(", ")
        width = _LINE_WIDTHS[server]
        style = "o--" if variant else "o-"
        axes.plot(loads, values, style, color=_COLORS[server], label=label, lw=width, ms=width + 3)
    axes.set_xscale("log", base=2)
    axes.set_xticks(loads, [f"{load:g}" for load in loads])
    axes.set(xlabel="Offered load, times capacity", ylabel="Answered in time, % of capacity", ylim=(-3, 105))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "unbatch"}):  # small, and stable in git
        figure.savefig(path, metadata={"Date": None})
