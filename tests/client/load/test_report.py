"""Saved results, and the page that shows them."""

import json
import shlex
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path

import pytest
from msgspec.structs import replace

from unbatch_client.load import results
from unbatch_client.load.cli import main
from unbatch_client.load.report import CHARTS, render
from unbatch_client.load.results import Spread

# Saved by the first release. Never regenerate it: add a file for each new format.
FORMAT_1 = Path(__file__).parent / "data/format-1.json"


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.links, self.text = Counter(), [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags[tag] += 1
        self.links += [value for name, value in attrs if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += data


def test_a_report_compares_runs_stands_alone_and_keeps_text_as_text(load):
    label = r"<script>x</script> $\bad{ $ 模型"
    flags = f"--rate 100,200 --parameter fault=reject --label {shlex.quote(label)}"

    outcome = load(f"{flags} --compare {shlex.quote(str(FORMAT_1))} --report report.html")
    page = Page(Path("report.html").read_text(encoding="utf-8"))

    assert (page.tags["svg"], page.tags["table"], page.tags["script"]) == (len(CHARTS), 2, 0)
    assert all(link.startswith("#") for link in page.links)
    assert label in page.text
    assert "format-1: " in page.text
    assert "<script>alert(1)</script>" in page.text
    assert "\x1b" not in page.text + outcome.printed


def test_results_of_the_first_format_open_without_a_server(tmp_path):
    assert main(["--compare", str(FORMAT_1), "--report", str(tmp_path / "report.html")]) == 0

    first_run = json.loads(FORMAT_1.read_text())["runs"][0]
    assert f"{first_run['latency_ms']['p99']:.3g}" in Page((tmp_path / "report.html").read_text()).text


def test_a_report_is_drawn_even_if_nothing_was_answered():
    saved = results.read(FORMAT_1)
    spreads = dict.fromkeys(["latency_ms", "queue_ms", "compute_ms"], Spread())
    empty = replace(
        saved.runs[0], **spreads, requests_by_batch_size={}, latency_percentiles_ms=[], timeline=[]
    )

    page = Page(render([replace(saved, runs=[empty]), replace(saved, runs=[])]))

    assert page.tags["svg"] == len(CHARTS)
    assert "No reply had a Server-Timing header" in page.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"format_version": 2}', "needs a later release"), ("[]", "is not a result saved by --json")],
)
def test_a_file_that_cannot_be_compared_is_refused_before_the_run(load, text, cause):
    Path("old.json").write_text(text)

    outcome = load("--rate 1 --compare old.json --report report.html")

    assert (outcome.exit_code, outcome.results) == (2, None)
    assert cause in outcome.printed
