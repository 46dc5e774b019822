"""Generated inputs, and files as people save them."""

import gzip
import itertools

import numpy as np
import pytest

from unbatch_client import Client
from unbatch_client.files.reader import InputFile, UnreadableFile
from unbatch_client.load.generated import RandomRows

ROWS = [[1, 2, 3, 4], [5, 6, 7, 8.5]]
LINES = '{"x": [1, 2, 3, 4]}\n{"x": [5, 6, 7, 8.5]}\n'


@pytest.fixture(scope="module")
def models(server):
    with Client(server.url) as client:
        return {name: client.metadata(name) for name in ("faulty", "mixed", "photo")}


@pytest.fixture
def read(models):
    def read(path, model="faulty", charset=None):
        rows = InputFile(path, models[model], charset=charset)
        return [{name: array.tolist() for name, array in row.items()} for row in rows]

    return read


def test_generated_rows_cover_their_ranges_and_share_a_named_dimension(models):
    source = RandomRows(models["mixed"], {"seq": (2, 4)}, {"ids": (7, 9), "text": (3, 3)}, seed=0)

    rows = list(itertools.islice(source.in_groups_of(2), 60))

    assert {(len(row["ids"]), len(row["mask"])) for row in rows} == {(2, 2), (3, 3), (4, 4)}
    assert {int(value) for row in rows for value in row["ids"]} == {7, 8, 9}
    assert {len(row["text"].item().split()) for row in rows} == {3}
    assert [len(row["ids"]) for row in rows[::2]] == [len(row["ids"]) for row in rows[1::2]]


@pytest.mark.parametrize(
    "text",
    [
        LINES,
        "\ufeff" + LINES.replace("\n", "\r\n"),
        LINES.replace("\n", "\r"),
        "\n" + LINES.replace("\n", "  \n\n").rstrip(),
        "[1, 2, 3, 4]\n[5.0, 6, 7e0, 8.5]\n",
        '{"id": "a", "x": [[1, 2, 3, 4]]}\n{"x": [5, 6, 7, 8.5], "label": null}\n',
    ],
)
def test_json_lines_read_the_same_however_they_were_saved(read, tmp_path, text):
    (path := tmp_path / "rows.JSONL").write_bytes(text.encode())

    assert read(path) == [{"x": row} for row in ROWS]


def test_text_keeps_its_line_separators_and_null_leaves_out_an_optional_input(read, tmp_path):
    line = '{"ids": [9007199254740993], "mask": [true], "text": "é\u2028\x85", "weight": null}'
    (path := tmp_path / "rows.jsonl").write_bytes(line.encode())

    assert read(path, "mixed") == [{"ids": [9007199254740993], "mask": [True], "text": "é\u2028\x85"}]


@pytest.mark.parametrize(
    ("bad_line", "cause"),
    [
        ('{"x": [1, 2, 3', "Expecting ',' delimiter at column 15"),
        ('{"x": [1, 2, 3]}', r"Input 'x' has shape \[3\], but one row is \[4\]"),
        ('{"x": [1, 2, 3, "4"]}', "Input 'x' holds '4'"),
        ('{"x": [1, 2, 3, 1e99]}', r"Input 'x' holds 1e\+99"),
        ('{"X": [1, 2, 3, 4]}', r"It has \['X'\], but the model's inputs are \{'x'"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(read, tmp_path, bad_line, cause):
    (path := tmp_path / "rows.jsonl").write_text(f"{LINES}\n{bad_line}\n")

    with pytest.raises(UnreadableFile, match=f"rows.jsonl, line 4: {cause}"):
        read(path)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("rows.npy", lambda path: np.save(path, ROWS)),
        ("rows.npy", lambda path: np.save(path, np.asfortranarray(ROWS, ">f4"))),
        ("rows.npz", lambda path: np.savez(path, ROWS)),
        ("rows.npz", lambda path: np.savez_compressed(path, x=ROWS, labels=np.array([None]))),
    ],
)
def test_numpy_files_read_the_same_however_they_were_saved(read, tmp_path, name, save):
    save(tmp_path / name)

    assert read(tmp_path / name) == [{"x": row} for row in ROWS]


def test_a_numpy_file_may_hold_a_single_example(read, tmp_path):
    np.save(path := tmp_path / "one.npy", ROWS[0])

    assert read(path) == [{"x": ROWS[0]}]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_table_is_read_in_the_encoding_that_it_was_saved_in(read, tmp_path, encoding):
    text, charset = "Grüße aus Köln für 5 €", None if "utf" in encoding else encoding
    (path := tmp_path / "rows.csv").write_text(f"IDs;Mask;Text\n[1];[true];{text}\n", encoding=encoding)

    if charset:
        with pytest.raises(UnreadableFile, match=r"line 2: .* give its --charset"):
            read(path, "mixed")
    assert read(path, "mixed", charset) == [{"ids": [1], "mask": [True], "text": text}]


def test_the_header_that_pandas_gives_an_array_is_not_taken_for_a_row(read, tmp_path):
    (path := tmp_path / "rows.csv").write_text("0,1,2,3\n1,2,3,4\n")

    with pytest.raises(UnreadableFile, match="header that pandas writes"):
        read(path)


def save_corrupt_archive(path):
    np.savez_compressed(path, ids=np.arange(1000))
    whole = path.read_bytes()
    path.write_bytes(whole[:100] + bytes(40) + whole[140:])


@pytest.mark.parametrize(
    ("name", "save", "cause"),
    [
        ("a.npy", lambda path: np.save(path, [[1, 2]]), "Give them by name"),
        ("a.npy", lambda path: np.save(path, np.array([[1], [1, 2]], object)), "use JSON Lines"),
        ("a.npy", lambda path: path.write_bytes(b""), "doesn't hold plain NumPy arrays"),
        ("a.npz", lambda path: np.savez(path, ids=[[1]], text=["a", "b"]), "different numbers of rows"),
        ("a.npz", lambda path: np.savez(path, ids=[[1]], text=["a"]), "row 0: Input 'mask' is missing"),
        (
            "a.npz",
            lambda path: np.savez(path, ids=[[1], [1.5]], mask=[[1], [1]], text=["a", "b"]),
            "row 1.*1.5",
        ),
        ("a.npz", save_corrupt_archive, "doesn't hold plain NumPy arrays"),
        ("a.jsonl", lambda path: path.write_bytes(gzip.compress(LINES.encode())), "not text"),
        ("a.csv", lambda path: path.write_text("a,b\n1,2"), "No column is named 'ids'"),
        ("a.xlsx", lambda path: path.write_text(""), "Save a workbook as CSV"),
        ("a.csv", lambda path: None, "Can't read .*a.csv: No such file"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read, tmp_path, name, save, cause):
    save(tmp_path / name)

    with pytest.raises(UnreadableFile, match=cause):
        read(tmp_path / name, "mixed")


def test_a_files_rows_are_what_the_server_gets(load, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"x": [0, 0, 0, 0], "id": 1}\n{"x": [1, 0, 0, 0], "id": 2}\n')

    results = load("--rate 50 --arrivals constant --inputs rows.jsonl --parameter fault=reject").results

    assert (results["requests"], results["errors_by_kind"]) == (10, {"invalid_argument": 5})
    assert results["inputs"] == "2 samples, rows.jsonl, ignoring ['id']"


def test_an_empty_file_is_refused(load, tmp_path):
    (tmp_path / "rows.jsonl").write_text("\n")

    assert "rows.jsonl holds no rows" in load("--rate 1 --inputs rows.jsonl").printed


def test_a_folder_gives_its_media_files_at_any_depth_in_order(load, read, tmp_path):
    names = ["a.JPG", "cats/b.webp", "d.png", "labels.csv", "._a.jpg", ".git/c.jpg"]
    for name in names:
        (path := tmp_path / "photos" / name).parent.mkdir(exist_ok=True)
        path.write_bytes(b"\xff\xd8" + name.encode() + b"\0")

    rows = [{"image": b"\xff\xd8" + name.encode() + b"\0"} for name in names[:3]]
    assert read(tmp_path / "photos", "photo") == rows
    assert read(tmp_path / "photos/a.JPG", "photo") == rows[:1]
    results = load("--model photo --rate 50 --inputs photos --parameter unit=1 --verify").results
    assert (results["inputs"], results["errors"]) == ("3 samples, photos, ignoring ['*.csv']", 0)
    assert "needs a model with one bytes or str input" in load("--rate 1 --inputs photos").printed


def test_a_folder_without_media_gives_all_its_files(read, tmp_path):
    (tmp_path / "scan.raw").write_bytes(b"\xff")

    assert read(tmp_path, "photo") == [{"image": b"\xff"}]


def test_a_line_may_hold_base64_of_any_dialect(read, tmp_path):
    (path := tmp_path / "rows.jsonl").write_text('{"b64": "+/8="}\n{"image": {"b64": "-_8"}, "id": 1}\n')
    assert read(path, "photo") == [{"image": b"\xfb\xff"}] * 2

    path.write_text('{"b64": "a"}')
    with pytest.raises(UnreadableFile, match="line 1: Input 'image' holds the b64 value 'a'"):
        read(path, "photo")


@pytest.mark.parametrize(
    "flags", ["--model photo", "--model photo --rows 3", "--model till", "--model mixed --example"]
)
def test_the_models_example_is_sent_if_asked_for_or_if_random_values_are_refused(load, flags):
    results = load(f"--rate 50 --arrivals constant {flags}").results

    assert (results["inputs"], results["requests"], results["errors"]) == (
        "1 sample, the model's example",
        10,
        0,
    )


def test_the_example_never_replaces_inputs_that_were_shaped(load):
    assert "That is no JPEG" in load("--model photo --rate 1 --values image=1:2 --parameter unit=1").printed


def test_json_values_are_read_and_their_answers_verified(load, tmp_path):
    (tmp_path / "orders.jsonl").write_text('{"prices": [1]}\n{"order": {"prices": [2, 3]}}\n')

    outcome = load("--model till --concurrency 4 --inputs orders.jsonl --verify")

    assert (outcome.exit_code, outcome.results["errors"]) == (0, 0)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "text", ["Flats\r\na\tb\tc\td\r\n1\t2\t3\t4\r\n5\t6\t7\t8,5\r\n", LINES, LINES.replace(" ", "\t")]
)
def test_a_txt_file_is_a_table_with_tabs_or_json_lines(read, tmp_path, text, encoding):
    (path := tmp_path / "rows.txt").write_bytes(text.encode(encoding))

    assert read(path) == [{"x": row} for row in ROWS]


@pytest.mark.parametrize("text", ['[{"x": [1, 2, 3, 4]}]', "[\n[1, 2, 3, 4],\n[5, 6, 7, 8]\n]"])
def test_a_json_document_is_not_taken_for_rows(read, tmp_path, text):
    (path := tmp_path / "rows.json").write_text(text)
    with pytest.raises(UnreadableFile, match="one example on each line"):
        read(path)

    path.write_text(LINES)
    assert read(path) == [{"x": row} for row in ROWS]
