from pathlib import Path

import pytest
from playwright.sync_api import expect

from benchmarks.harness.browser import chromium
from tests.support.serving import ServerProcess

KEY, ROOT_PATH = "open sesame", "/team/a"
MODELS = Path(__file__).with_name("models.py")
CONFIG = f"""
api_key = "{KEY}"
root_path = "{ROOT_PATH}"
[models.classify]
target = "{MODELS}:classify"
[models.countdown]
target = "{MODELS}:countdown"
[models.running]
target = "{MODELS}:running"
[models.echo.versions.1]
target = "{MODELS}:Echo"
share = 9
[models.echo.versions.2]
target = "{MODELS}:Echo"
share = 1
"""

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    (config := tmp_path_factory.mktemp("ui") / "unbatch.toml").write_text(CONFIG)
    with ServerProcess("--config", config) as server:
        server.http.headers["authorization"] = f"Bearer {KEY}"
        yield server


@pytest.fixture(scope="session")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A test fails if its page throws, breaks its content policy, or runs anyone's text as HTML."""
    problems = []
    with browser.new_context(viewport={"width": 1366, "height": 768}) as context:
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("console", lambda line: "Security Policy" in line.text and problems.append(line.text))
        yield page
        assert page.locator("img[src=x]").count() == 0
    assert problems == []


@pytest.fixture
def visit(server, page):
    """Opens a page, and gives it the key. It must fetch nothing from outside the root path."""
    base, fetched = f"{server.url}{ROOT_PATH}/", []
    page.on("request", lambda request: fetched.append(request.url))

    def visit(path):
        page.goto(base + path)
        page.get_by_label("API key").fill(KEY)
        page.keyboard.press("Enter")

    yield visit
    assert [url for url in fetched if not url.startswith((base, "blob:", "data:"))] == []
