"""What the command prints: a table that grows run by run, under a live progress line."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TextIO

from tqdm import tqdm

from unbatch_client.load import wording
from unbatch_client.load.results import Moment, Results, Run

LOAD_WIDTH = 12
MIN_COLUMN_WIDTH = 7
PROGRESS_FORMAT = "{desc} {bar:20} {n:.0f}/{total:g} s{postfix}"


class Terminal:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._columns: Sequence[str] = ()

    def say(self, line: str) -> None:
        print(wording.printable(line), file=self._stream, flush=True)

    def show_heading(self, results: Results) -> None:
        self.say(wording.setup(results))
        self.say("")
        self._columns = wording.columns(results)
        self._show_row(self._columns)

    def show_run(self, run: Run) -> None:
        self._show_row(wording.cells(run))
        for remark in wording.remarks(run):
            self.say(f"  {remark}")

    def show_conclusions(self, results: Results, failures: Sequence[str]) -> None:
        lines = wording.conclusions(results) + [f"FAILED: {failure}" for failure in failures]
        for line in ["", *lines] if lines else []:
            self.say(line)

    @contextlib.contextmanager
    def progress(self, title: str, duration_s: float) -> Iterator[Callable[[Moment], None]]:
        """Drawn on standard error, and only if that is a terminal."""
        with tqdm(desc=title, total=duration_s, bar_format=PROGRESS_FORMAT, leave=False, disable=None) as bar:

            def show(moment: Moment) -> None:
                bar.n = min(moment.end_s, duration_s)
                bar.set_postfix_str(wording.moment_in_words(moment))

            yield show

    def _show_row(self, cells: Sequence[str]) -> None:
        widths = [max(len(column), MIN_COLUMN_WIDTH) for column in self._columns[1:]]
        figures = [cell.rjust(width) for cell, width in zip(cells[1:], widths, strict=True)]
        self.say("  ".join([cells[0].ljust(LOAD_WIDTH), *figures]))
