"""The HTML report: one file, with no scripts and nothing to fetch."""

import html
from collections.abc import Sequence
from importlib import resources
from string import Template

from unbatch_client.load import charts, wording
from unbatch_client.load.results import Results

CHARTS = {
    "Latency against throughput": charts.latency_against_throughput,
    "Latency percentiles": charts.percentiles,
    "Timeline of latency": charts.latency_over_time,
    "Timeline of throughput": charts.throughput_over_time,
    "Batch sizes": charts.batch_sizes,
    "Queue against compute": charts.queue_against_compute,
}


def render(compared: Sequence[Results]) -> str:
    groups = charts.traces_of(compared)
    page = Template(resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    return page.substitute(
        title=_text(", ".join(dict.fromkeys(results.model for results in compared))),
        tables="\n".join(map(_section, compared, groups)),
        charts="\n".join(
            f"<figure><figcaption>{title}</figcaption>{charts.to_svg(chart, groups)}</figure>"
            for title, chart in CHARTS.items()
        ),
    )


def _section(results: Results, traces: Sequence[charts.Trace]) -> str:
    conclusions = "".join(f"<p><strong>{_text(line)}</strong></p>" for line in wording.conclusions(results))
    heading = "".join(f"<th>{column}</th>" for column in wording.columns(results))
    return (
        f"<section><h2>{_text(results.label)} <time>{_text(results.started_at)}</time></h2>"
        f"<p>{_text(wording.setup(results))}</p>{conclusions}"
        f"<table><tr>{heading}</tr>{''.join(map(_rows, traces))}</table></section>"
    )


def _rows(trace: charts.Trace) -> str:
    load, *figures = map(_text, wording.cells(trace.run))
    cells = [f'<i style="background: {trace.color}"></i>{load}', *figures]
    remarks = "".join(
        f'<tr class="remark"><td colspan="{len(cells)}">{_text(remark)}</td></tr>'
        for remark in wording.remarks(trace.run)
    )
    return f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>{remarks}"


def _text(text: str) -> str:
    return html.escape(wording.printable(text))
