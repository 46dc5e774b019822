"""`unbatch serve` as a user runs it."""

import argparse
import json
import subprocess
import sys
import zlib

import pytest

from tests.support.docs_examples import REPOSITORY
from tests.support.serving import ServerProcess, tensor
from unbatch.cli.config import add_model_arguments, read_config
from unbatch.engine.loading.repository import Repository
from unbatch.models.errors import LoadError

MODELS = """
import unbatch
from helper import OFFSET

@unbatch.model(inputs={"x": "int64"}, outputs={"y": "int64"}, max_batch_size=2, workers=1)
class Shift:
    def __init__(self, *, by: int = 1):
        self.by = by

    def __call__(self, x):
        return x + self.by + OFFSET

@unbatch.model(inputs={"text": "str"}, outputs={"size": "int64"}, example={"text": "it's $(a) `b`"})
def size(text):
    return list(map(len, text))

@unbatch.model(inputs={"image": "float32[100,100]"}, outputs={"total": "float32"})
def total(image, *, scale: float):
    return image.sum(axis=(1, 2)) * scale
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models.py").write_text(MODELS)
    (tmp_path / "helper.py").write_text("OFFSET = 100")
    return tmp_path


def shifted(server, name):
    response = server.http.post(f"/v2/models/{name}/infer", json={"inputs": [tensor("x", "INT64", [1], [0])]})
    return response.json()["outputs"][0]["data"][0]


@pytest.mark.parametrize(
    ("arguments", "answer"),
    [((), 7), (("models.py:size",), 13), (("models:total", "--api-key", "k"), 10_000)],
)
def test_the_printed_curl_command_works(folder, arguments, answer):
    with ServerProcess(*arguments, cwd=folder, env={"NO_PROXY": "*"}) as server:
        assert server.url in server.log
        command = server.log.partition("Try it:")[2].strip()
        printed = subprocess.check_output(
            f"UNBATCH_API_KEY=k; {command}", shell=True, stderr=subprocess.DEVNULL
        )

    assert json.loads(printed)["outputs"][0]["data"] == [answer]


def test_a_model_that_takes_a_file_is_shown_an_upload(tmp_path):
    (tmp_path / "FILE").write_bytes(b"\xff\xd8\0")

    with ServerProcess(f"{REPOSITORY}/tests/api/inference/models.py:photo") as server:
        command = server.log.partition("Try it:")[2].strip()
        printed = subprocess.check_output(f"NO_PROXY='*' {command} -s", shell=True, cwd=tmp_path)

    assert json.loads(printed) == {
        "predictions": [f"{zlib.crc32((tmp_path / 'FILE').read_bytes())} none 0 3"]
    }


def test_one_class_can_be_served_twice_beside_a_files_other_models(folder):
    config = folder / "unbatch.toml"
    config.write_bytes(b'\xef\xbb\xbf[models.ten]\r\ntarget = "models.py:Shift"\r\ninit = { by = 10 }\r\n')

    with ServerProcess(folder / "models.py", "--config", config, "--init", "by=5") as server:
        assert (shifted(server, "shift"), shifted(server, "ten")) == (105, 110)
        assert "size: text str -> size int64" in server.log


async def settings_loaded_by(*arguments):
    """Each model's, after reading the arguments and loading as the command does, but in this process."""
    parser = argparse.ArgumentParser()
    parser.add_argument("targets", nargs="*")
    add_model_arguments(parser)
    plan, _ = read_config(parser.parse_args(arguments))
    repository = Repository()
    try:
        await repository.load(plan)
        return {name: model.settings for name, model in repository.models.items()}
    finally:
        await repository.stop()


@pytest.mark.parametrize("winner", range(5))
async def test_later_sources_of_a_setting_win(folder, winner, monkeypatch):
    def given(rank, text):
        return text if rank <= winner else ""

    (folder / "u.toml").write_text(
        given(1, "max_batch_size = 3\n") + given(4, "[models.shift]\nmax_batch_size = 6")
    )
    arguments = ["models.py:Shift", "--config", "u.toml", *given(3, "--max-batch-size 5").split()]

    monkeypatch.setenv("UNBATCH_MAX_BATCH_SIZE", given(2, "4"))

    assert (await settings_loaded_by(*arguments))["shift"].max_batch_size == 2 + winner


@pytest.mark.parametrize(
    ("files", "arguments", "messages"),
    [
        ({"helper.py": "1 / 0"}, ["models.py"], ["Traceback", 'helper.py", line 1', "ZeroDivisionError"]),
        (
            {"models.py": MODELS.replace("= by", "= buy")},
            ["models.py"],
            ["Loading model 'shift' failed", "NameError"],
        ),
        ({"models.py": "import os; os._exit(3)"}, ["models.py"], ["exited with code 3"]),
        ({}, ["absent.py"], ["There is no file absent.py"]),
        ({}, ["models.py:absent"], ["It has Shift, size, total"]),
        ({}, ["models.py:Shift", "--init", "by=x"], ["init by='x'", "valid integer"]),
        ({}, ["models.py", "--init", "bye=1"], ["no init argument 'bye'"]),
        ({}, ["--max-batch-size", "0"], ["max_batch_size is '0'"]),
        ({"u.toml": "max-batch-size = 8"}, ["--config", "u.toml"], ["u.toml", "Did you mean max_batch_size"]),
        ({"u.toml": "[models.digit]\nworkers = 2"}, ["--config", "u.toml"], ["[models.digit] has no target"]),
    ],
)
async def test_a_fault_at_start_up_is_explained(folder, files, arguments, messages):
    for name, text in files.items():
        (folder / name).write_text(text)

    with pytest.raises(LoadError) as raised:
        await settings_loaded_by(*arguments)

    assert [message for message in messages if message not in str(raised.value)] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--max-batch", "8"], "unrecognized arguments"),
        (["--config", "absent.toml"], "Can't read absent.toml"),
        (["models.py:absent"], "It has Shift, size, total"),
    ],
)
def test_a_fault_at_any_stage_is_printed_and_exits_non_zero(folder, arguments, message):
    command = [sys.executable, "-m", "unbatch", "serve", "--port", "0", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)

    assert result.returncode != 0
    assert message in result.stderr
    assert "Traceback" not in result.stderr
