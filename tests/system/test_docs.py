"""The README and the pages about models and settings."""

import re
import subprocess

import pytest

from tests.support.docs_examples import REPOSITORY, python_examples, run_examples
from tests.support.serving import ServerProcess
from unbatch.api.settings import ServerSettings
from unbatch.models.settings import ModelSettings

PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md"), *REPOSITORY.glob("examples/*/*.md")]


def test_the_examples_of_models_run():
    assert "above_half" in run_examples("docs/models.md")


def test_the_readmes_commands_give_the_answers_that_it_shows(tmp_path):
    (tmp_path / "model.py").write_text(python_examples("README.md")[0])
    calls = re.findall(
        r"^(curl .*?)\n# (.*?)$", (REPOSITORY / "README.md").read_text(), re.DOTALL | re.MULTILINE
    )
    assert len(calls) == 2

    with ServerProcess("unbatch.demo.digits", tmp_path / "model.py") as server:
        for command, answer in calls:
            command = command.replace("127.0.0.1:8000", f"127.0.0.1:{server.port}")
            printed = subprocess.check_output(command, shell=True, text=True, stderr=subprocess.DEVNULL)
            assert printed.startswith(answer.partition("…")[0])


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
