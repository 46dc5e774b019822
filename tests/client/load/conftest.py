import json
import shlex
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

import unbatch
from unbatch_client.load.cli import main


@pytest.fixture(scope="package")
def server():
    with unbatch.Server(str(Path(__file__).with_name("models.py")), port=0) as server:
        yield server


@dataclass
class Outcome:
    exit_code: int
    printed: str
    results: dict | None


@pytest.fixture
def load(server, tmp_path, monkeypatch, capsys):
    """Runs the command in a scratch folder. The given flags override the ones here."""
    monkeypatch.chdir(tmp_path)
    # So that a busy machine neither costs a run its last requests, nor passes for a busy generator.
    monkeypatch.setattr("unbatch_client.load.patterns.CATCH_UP_S", 30)
    monkeypatch.setattr("unbatch_client.load.runner.GRACE_S", 30)
    monkeypatch.setattr("unbatch_client.load.runner.busy_s", time.thread_time)
    saved = tmp_path / "results.json"

    def load(flags, url=server.url):
        saved.unlink(missing_ok=True)
        try:
            exit_code = main(
                [url, *shlex.split(f"--model faulty --duration 0.2 --json {saved.name} {flags}")]
            )
        except SystemExit as exit:
            exit_code = exit.code
        results = json.loads(saved.read_text()) if saved.exists() else None
        return Outcome(exit_code, "".join(capsys.readouterr()), results)

    return load
