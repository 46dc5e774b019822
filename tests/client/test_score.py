"""`unbatch score`."""

import csv
import json
import os
import shlex
from pathlib import Path

import numpy as np
import pytest

from unbatch_client.score.cli import main
from unbatch_client.score.output import Output


@pytest.fixture
def score(server, tmp_path, monkeypatch, capsys):
    """Runs the command in a scratch folder, and gives its exit code. The given flags override those here."""
    monkeypatch.chdir(tmp_path)

    def score(flags, url=server.url):
        try:
            return main([url, *shlex.split(f"--model affine --output out.jsonl {flags}")])
        except SystemExit as exit:
            return exit.code
        finally:
            score.said = capsys.readouterr().err

    return score


def written():
    return [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]


def save_rows(suffix, rows):
    ids, path = [f"{n:03}" for n in range(len(rows))], Path(f"in{suffix}")
    if suffix == ".npz":
        np.savez_compressed(path, id=ids, x=np.asfortranarray(rows))
    elif suffix == ".csv":
        path.write_text("id,a,b\n" + "".join(f"{n},{a},{b}\n" for n, (a, b) in zip(ids, rows, strict=True)))
    else:
        path.write_text("".join(json.dumps({"id": n, "x": x}) + "\n" for n, x in zip(ids, rows, strict=True)))


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".npz"])
def test_each_row_gets_a_line_in_order_and_a_bad_one_costs_no_other(score, suffix):
    rows = [[n, 0.5] for n in range(300)]
    rows[100], rows[250] = [1e99, 0], [-13, 0]
    save_rows(suffix, rows)

    assert score(f"in{suffix} --keep id --parameter scale=3 --concurrency 2") == 1

    lines = written()
    refused, failed = lines[100].pop("error"), lines[250].pop("error")
    assert lines == [
        {"id": f"{n:03}"} | ({} if n in (100, 250) else {"y": [3 * n + 1, 2.5]}) for n in range(300)
    ]
    assert refused.startswith({".csv": "line 102", ".jsonl": "line 101", ".npz": "row 100"}[suffix])
    assert "doesn't fit float32" in refused and "unlucky" in failed
    assert "298 scored and 2 failed" in score.said
    assert sorted(os.listdir()) == [f"in{suffix}", "out.jsonl"]


def test_a_stray_quote_or_cell_costs_only_its_row(score):
    Path("in.csv").write_text('text,times\n"a,1\nb,2\nc,1,1\n"d\ne",\n')

    assert score("in.csv --model shout") == 1
    assert [line.get("shout", "error") for line in written()] == ["error", "BB", "error", "D\nE"]


def test_outputs_are_written_as_they_are_meant(score):
    Path("in.jsonl").write_text('"é bb"\n{"text": "ccc", "times": 2}\n""\n')
    assert score("in.jsonl --model shout") == 0
    assert written()[1] == {"shout": "CCCCCC", "raw": {"b64": "Y2Nj/wA="}, "word_sizes": [3]}
    assert [line["word_sizes"] for line in written()] == [[1, 2], [3], []]

    Path("in.csv").write_text("x,weight,y\n0.1,1,a\nNaN,,b\n")
    assert score("in.csv --model weighted --keep y") == 0
    assert Path("out.jsonl").read_text() == '{"input.y":"a","y":0.1}\n{"input.y":"b","y":NaN}\n'


def test_rows_may_differ_in_shape_and_the_batch_axis_need_not_be_first(score):
    rows = [np.arange(2 * (n % 3 + 1)).reshape(2, -1) + n for n in range(40)]
    Path("in.jsonl").write_text("".join(f"{row.tolist()}\n" for row in rows))

    assert score("in.jsonl --model sideways --concurrency 1") == 0
    assert written() == [{"negated": (-row).tolist()} for row in rows]


def test_rows_go_singly_to_a_model_that_depends_on_their_neighbours(score):
    np.save("in.npy", np.ones(20))

    assert score("in.npy --model running_total --concurrency 1") == 0
    assert written() == [{"y": 1}] * 20


def test_a_folders_rows_name_their_files(score):
    Path("notes/old").mkdir(parents=True)
    Path("notes/b.txt").write_text("b")
    Path("notes/old/a.txt").write_bytes(b"\xff")

    assert score("notes --model shout") == 1
    assert [(line["file"], line.get("shout")) for line in written()] == [("b.txt", "B"), ("old/a.txt", None)]


def test_text_stays_text_in_a_spreadsheet(score):
    at_risk = ["=1+1", " +cmd", "-a", "@b", "'c", "007", "1E5", "1" * 16, "1.50", "3/4", "MARCH1", "true"]
    safe = ["42", "-3.5", "é, b", "A1", "May"]
    rows = [{"id": text, "x": [1, -2]} for text in at_risk + safe] + [{"id": "bad", "x": [1]}]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))

    assert score("in.jsonl --keep id --output out.csv") == 1

    header, *lines, bad = csv.reader(Path("out.csv").read_text("utf-8").splitlines())
    assert header == ["\ufeffid", "y_0", "y_1", "error"]
    assert lines == [[text, "3.0", "-3.0", ""] for text in [*(f"'{text}" for text in at_risk), *safe]]
    assert bad[:3] == ["bad", "", ""] and "one row is [2]" in bad[3]


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv"])
def test_an_interrupted_run_goes_on_without_losing_or_repeating_a_row(score, gateway, output):
    save_rows(".csv", [[n, 0] for n in range(-13, 100)])
    flags = f"in.csv --keep id --concurrency 1 --output {output}"
    assert score(flags) == 1
    whole = Path(output).read_bytes()

    gateway.script = ["pass_on"] * 5 + ["bad_gateway"]
    assert score(flags, gateway.url) == 2
    assert "Stopped after 15 rows" in score.said
    with open(output, "ab") as file:
        file.write(b"what a killed run wrote\nafter its last checkp")
    assert score(f"{flags} --parameter scale=3") == 2
    assert "have changed since" in score.said
    gateway.posts.clear()

    assert score(flags, gateway.url) == 1
    assert Path(output).read_bytes() == whole
    assert sum(post["inputs"][0]["shape"][0] for post in gateway.posts) == 113 - 15


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("in.csv --output in.csv", "must not be the input"),
        ("in.csv --output link.csv", "must not be the input"),
        (". --model shout", "or be inside it"),
        ("in.csv --output out.xlsx", ".jsonl or .csv"),
        ("in.csv --keep nothing", "no column 'nothing'"),
        ("in.csv --keep id --parameter size=1", "no parameter 'size'"),
        ("in.csv --model nothing", "nothing"),
        ("in.csv", "takes 2 columns, but the table has 3"),
    ],
)
def test_a_run_that_cant_work_touches_no_file(score, flags, cause):
    save_rows(".csv", [[1, 2]])
    os.link("in.csv", "link.csv")
    Path("out.jsonl").write_text("earlier results")
    before = {path: path.read_bytes() for path in Path().iterdir()}

    assert score(flags) == 2
    assert cause in score.said
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_two_runs_never_write_one_file(score):
    np.save("in.npy", [[1, 2]])

    with Output(Path("out.jsonl"), "another job", b""):
        assert score("in.npy") == 2
    assert "Another run" in score.said


def test_a_closed_pipe_ends_it_quietly(score, monkeypatch):
    save_rows(".csv", [[1, 2]])
    reading_end, writing_end = os.pipe()
    os.close(reading_end)

    with open(writing_end, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", pipe)
        assert (score("in.csv --keep id --output -"), score.said) == (2, "")
