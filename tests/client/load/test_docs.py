"""Runs the manual's commands, for a moment each, against the built-in model."""

import re
import shlex

import unbatch
from tests.support.docs_examples import REPOSITORY, run_examples
from unbatch_client.load.cli import main

PAGE = "docs/load-testing.md"


def test_the_commands_in_the_manual_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(PAGE)
    text = (REPOSITORY / PAGE).read_text(encoding="utf-8").replace("\\\n", "")
    commands = re.findall(r"^unbatch load (.*)$", text, re.MULTILINE)

    with unbatch.Server("unbatch.demo.digits", port=0) as server:
        for command in commands:
            arguments = shlex.split(command.replace("http://127.0.0.1:8000", server.url))
            # Thresholds and searches depend on the machine, so those may fail their test.
            allowed = {0, 1} if re.search("--max-|--min-|--find-", command) else {0}
            assert main([*arguments, "--duration", "0.03"]) in allowed, command

    assert commands
    assert (tmp_path / "report.html").exists()
