import re
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

from tests.checking import graphs
from tests.support.docs_examples import REPOSITORY
from unbatch.cli.check import main

EMBEDDINGS = REPOSITORY / "examples/embeddings/model.py"
QUANTIZED = "onnx/model_quantized.onnx"
HERE = Path(__file__).parent


@pytest.fixture
def check(capsys, monkeypatch):
    monkeypatch.setattr("unbatch.checking.batch_times._MAX_RUNS", 1)

    def check(*arguments):
        exit_code = main(list(map(str, arguments)))
        return exit_code, "".join(capsys.readouterr())

    return check


def timed_sizes(printed):
    return [int(size) for size in re.findall(r"^ +(\d+) +[\d.]+ +[\d,]+ +[\d.]+x$", printed, re.MULTILINE)]


def test_digits_passes_and_is_timed_up_to_the_largest_batch(check):
    exit_code, printed = check("--max-batch-size", 12)

    assert exit_code == 0
    assert "Independent." in printed
    assert timed_sizes(printed) == [1, 2, 4, 8, 12]


def test_the_samples_may_be_a_folder_of_files(check, tmp_path):
    for size in range(4):
        (tmp_path / f"{size}.jpg").write_bytes(b"\xff\xd8" * (size + 1))

    exit_code, printed = check(f"{REPOSITORY}/tests/client/load/models.py:photo", "--inputs", tmp_path)

    assert (exit_code, f"4 from {tmp_path.name}" in printed) == (0, True)


JSON_MODELS = """
import numpy as np, pydantic, unbatch

class Item(pydantic.BaseModel):
    name: str
    price: float = pydantic.Field(gt=-100)

def declared(**options):
    return unbatch.model(inputs={"item": Item}, outputs={"y": "json"}, max_batch_size=4, **options)

@declared()
def rounds(item):
    return [{"name": each.name, "cost": each.price * (1 + 1e-7 * len(item))} for each in item]

@declared()
def leaks_a_float(item):
    return [{"name": each.name, "cost": each.price - np.mean([x.price for x in item])} for each in item]

@declared()
def leaks_a_text(item):
    return [{"name": item[0].name, "cost": each.price} for each in item]

@declared(per_row=True)
def one_at_a_time(item):
    raise SystemExit("This row is made up.")
"""


@pytest.mark.parametrize(
    ("name", "expected"), [("rounds", 0), ("leaks_a_float", 1), ("leaks_a_text", 1), ("one_at_a_time", 0)]
)
def test_json_is_compared_value_by_value(check, tmp_path, name, expected):
    (tmp_path / "priced.py").write_text(JSON_MODELS)

    exit_code, printed = check(tmp_path / f"priced.py:{name}")

    assert exit_code == expected, printed


def test_normalising_over_the_batch_fails(check, tmp_path):
    exit_code, printed = check(graphs.softmax(tmp_path / "m.onnx", axis=0), "--allowed-batch-sizes", "1,3,6")

    assert exit_code == 1
    assert "DEPENDENT" in printed
    assert timed_sizes(printed) == [1, 3, 6]


def test_a_file_checks_a_model_that_refuses_made_up_rows(check, tmp_path):
    target = graphs.lookup_from_100(tmp_path / "m.onnx")
    np.save(tmp_path / "rows.npy", 100 + np.eye(4))

    exit_code, printed = check(target)
    assert exit_code == 2
    assert "--inputs FILE" in printed

    exit_code, printed = check(target, "--inputs", tmp_path / "rows.npy")
    assert exit_code == 0
    assert "4 from rows.npy\n" in printed


def test_a_crash_is_reported(check):
    exit_code, printed = check(HERE / "served.py:crashes")

    assert exit_code == 2
    assert "exited with code 3" in printed


@pytest.mark.parametrize(("text", "cause"), [(None, "No such file"), ("", "no rows"), ("[1, 2]", "line 1")])
def test_a_bad_file_is_named(check, tmp_path, text, cause):
    path = tmp_path / "rows.jsonl"
    if text is not None:
        path.write_text(text)

    exit_code, printed = check("--inputs", path)

    assert exit_code == 2
    assert str(path) in printed
    assert cause in printed


def test_float32_minilm_passes(check):
    assert check(EMBEDDINGS, "--max-batch-size", 4)[0] == 0


def test_quantized_minilm_fails(check):
    assert check(EMBEDDINGS, "--max-batch-size", 4, "--init", f"onnx_file={QUANTIZED}")[0] == 1


def test_quantized_minilm_fails_as_a_bare_file_too(check):
    assert check(hf_hub_download("Xenova/all-MiniLM-L6-v2", QUANTIZED), "--max-batch-size", 2)[0] == 1
