"""The README, the tutorial, and the pages about models and settings."""

import re
import subprocess

import pytest

from tests.support.docs_examples import REPOSITORY, python_examples, run_examples
from tests.support.serving import ServerProcess
from unbatch.api.settings import ServerSettings
from unbatch.models.settings import ModelSettings
from unbatch_client.load.cli import main as load

PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md"), *REPOSITORY.glob("examples/*/*.md")]


def test_the_examples_of_models_run():
    assert "above_half" in run_examples("docs/models.md")


def assert_curl_prints_what_is_shown(page, server):
    """Of the commands that a comment with their answer follows."""
    text = (REPOSITORY / page).read_text()
    calls = re.findall(r"^(curl [^`#]*)\n# (.*)$", text, re.MULTILINE)
    assert len(calls) == 2

    for command, answer in calls:
        command = command.replace("127.0.0.1:8000", f"127.0.0.1:{server.port}")
        printed = subprocess.check_output(command, shell=True, text=True, stderr=subprocess.DEVNULL)
        assert printed.startswith(answer.partition("…")[0])


def test_the_readmes_commands_give_the_answers_that_it_shows(tmp_path):
    (tmp_path / "model.py").write_text(python_examples("README.md")[0])

    with ServerProcess("unbatch.demo.digits", tmp_path / "model.py") as server:
        assert_curl_prints_what_is_shown("README.md", server)


def test_the_tutorials_model_works_as_it_says(tmp_path, monkeypatch):
    page = "docs/tutorial.md"
    text, examples = (REPOSITORY / page).read_text(), python_examples(page)
    (tmp_path / "model.py").write_text(examples[0])
    (tmp_path / "unbatch.toml").write_text(re.search(r"```toml\n(.*?)```", text, re.DOTALL)[1])
    monkeypatch.chdir(tmp_path)

    with ServerProcess("--config", "unbatch.toml") as server:
        assert_curl_prints_what_is_shown(page, server)
        exec("".join(examples).replace("http://127.0.0.1:8000", server.url), {"__name__": "__main__"})
        sweep = re.search(r"^unbatch load \S+ (.*--verify.*)", text, re.MULTILINE)[1]
        briefly = ["--concurrency", "8", "--duration", "0.2", "--samples", "8"]
        assert load([server.url, *sweep.split(), *briefly]) == 0


def test_every_setting_is_documented():
    page = (REPOSITORY / "docs/settings.md").read_text()

    assert not [
        name for name in ModelSettings.model_fields | ServerSettings.model_fields if f"`{name}`" not in page
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings]
