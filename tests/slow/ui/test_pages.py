"""/ui and /docs in Chromium. The shared server has a key and a root path."""

import contextlib
import json
import os
import re
import signal
import subprocess
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.slow.ui.conftest import KEY, MODELS
from tests.slow.ui.models import MARKUP
from tests.support.serving import ServerProcess

_MAX_LOAD_S = 60


@contextlib.contextmanager
def callers(server, count, address, row):
    stop, give_up_at = threading.Event(), time.monotonic() + _MAX_LOAD_S

    def loop():
        while not stop.is_set() and time.monotonic() < give_up_at:
            server.http.post(f"/v1/models/{address}:predict", json={"instances": [row]}).raise_for_status()

    with ThreadPoolExecutor(count) as threads:
        loops = [threads.submit(loop) for _ in range(count)]
        try:
            yield
        finally:
            stop.set()
    for each in loops:
        each.result()


def choose(page, title):
    page.get_by_role("link", name=re.compile(f"^{title} ")).click()
    expect(page.get_by_role("heading", level=2)).to_contain_text(title)


def send(page):
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#timing")).to_contain_text("Status")
    return page.locator("#answer").inner_text()


def run_curl(page, folder=None):
    environment = os.environ | {"UNBATCH_API_KEY": KEY, "NO_PROXY": "*"}
    command = page.locator("#curl").inner_text()
    return subprocess.check_output("sh", input=command, cwd=folder, env=environment, text=True)


def latest_points(page):
    """What the charts have drawn, by title and line."""
    return page.evaluate(
        """() => Object.fromEntries(Object.values(Chart.instances).map(({ canvas, data }) => [
            canvas.ariaLabel,
            Object.fromEntries(data.datasets.map((line) => [line.label, line.data.at(-1).y])),
        ]))"""
    )


def test_the_key_is_asked_for_until_it_is_right(server, page):
    page.goto(f"{server.url}/ui/")
    page.get_by_label("API key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("That key is wrong")
    assert "classify" not in page.content()

    page.keyboard.type(f"{KEY}\n")
    expect(page.get_by_role("link", name="echo v1")).to_contain_text(
        re.compile("ready.*text: str.*share 90%")
    )
    expect(page.get_by_role("link", name="echo v2")).to_contain_text("share 10%")
    assert KEY not in page.content()


def test_under_load_the_charts_and_the_sentence_tell_the_truth(server, page, visit):
    visit("ui")
    choose(page, "echo v2")
    with callers(server, 24, "echo/versions/2", {"text": "hello", "id": 1}):
        expect(page.locator("#advice")).to_contain_text("full batches of 8: a higher max_batch_size")
        page.wait_for_timeout(6000)  # until the figures cover nothing but the load
        points = latest_points(page)

    # Batches of 8 take 50 ms or a little more, and each caller's turn comes in every third.
    assert 110 < points["Requests a second"]["answered"] < 165
    assert 100 < points["Latency, ms"]["p50"] <= points["Latency, ms"]["p99"] < 400
    assert points["Batch size, rows"]["mean"] == pytest.approx(8, abs=0.5)
    assert 0 < points["Queue, rows"]["waiting"] <= 16
    assert points["Busy workers, %"]["one worker"] > 85
    expect(page.locator("#advice")).to_contain_text("no requests are arriving")


def test_a_pipelines_bottleneck_is_marked(server, page, visit):
    visit("ui")
    with callers(server, 24, "classify", "an image"):
        expect(page.locator("#advice")).to_contain_text(
            re.compile("Step 'network' is the limit.*gain little")
        )
        expect(page.locator(".step strong")).to_have_text(["decode", "network", "top"])
        expect(page.locator(".step", has_text="bottleneck")).to_contain_text("network")


def test_a_failure_shows_its_request_id_as_text_and_not_its_input(server, page, visit):
    request_id, row = "<img/src='x'>", {"text": "fail with a SECRET", "id": 1}
    reply = server.http.post(
        "/v1/models/echo:predict", json={"instances": [row]}, headers={"x-request-id": request_id}
    )
    visit("ui")

    expect(page.locator("#failures li", has_text=request_id)).to_contain_text("500")
    assert "SECRET" in reply.text
    assert "SECRET" not in page.content()


def test_the_form_works_by_keyboard_and_its_curl_gives_the_same(page, visit):
    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(20):
            page.keyboard.press("Tab")
            if target.evaluate("(element) => element === document.activeElement"):
                return
        pytest.fail(f"Tab never reached {target}")

    visit("ui")
    tab_to(page.get_by_role("link", name="echo v1"))
    page.keyboard.press("Enter")
    tab_to(page.get_by_label("case"))
    page.wait_for_timeout(2500)  # a refresh must not take the focus away
    page.keyboard.type("upper\n")

    expect(page.locator("#timing")).to_contain_text(re.compile("Status 200 .* ms computing, in a batch of 1"))
    expected = {"predictions": [{"said": f"it's {MARKUP}".upper(), "id": 2**62 + 1}]}
    assert json.loads(page.locator("#answer").inner_text()) == json.loads(run_curl(page)) == expected


def test_the_curl_command_can_carry_a_long_input(page, visit):
    visit("ui")
    choose(page, "echo v1")
    page.get_by_label("text str").fill(text := "$HOME 'é' \\ \n" * 3 + "long " * 30_000)

    assert send(page).endswith(" …")
    assert json.loads(run_curl(page))["predictions"][0]["said"] == text


def test_the_form_shows_why_a_request_was_refused(page, visit):
    visit("ui")
    choose(page, "echo v1")
    page.get_by_label("limit").fill("1.5")

    assert "Parameter 'limit' is 1.5" in send(page)


def test_the_form_uploads_a_file(page, visit, tmp_path):
    (file := tmp_path / "Ann's cat; 2,b.jpg").write_bytes(content := bytes(range(256)))
    visit("ui")
    page.get_by_label("image").set_input_files(file)
    page.get_by_label("k int").fill("5")

    expected = {"predictions": [{"size": 256, "checksum": zlib.crc32(content) % 1000, "k": 5}]}
    assert json.loads(send(page)) == json.loads(run_curl(page, tmp_path)) == expected


def test_the_form_shows_chunks_as_they_come(page, visit):
    visit("ui")
    choose(page, "countdown")
    assert re.findall(r"\[(\d+)\]", send(page)) == re.findall(r"\[(\d+)\]", run_curl(page)) == ["3", "2", "1"]

    page.get_by_label("n int64").fill("1000")
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#answer")).to_contain_text("[998]")
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#timing")).to_have_text("Stopped.")


def test_the_form_runs_a_sequence_of_its_own(server, page, visit):
    def add_five(**parameters):
        body = {"instances": [5], "parameters": {"sequence_id": 1, **parameters}}
        return server.http.post("/v1/models/running:predict", json=body).json()

    add_five(sequence_start=True)
    visit("ui")
    choose(page, "running")
    page.get_by_label("sequence_end").fill("false")
    send(page)
    page.get_by_label("sequence_start").fill("false")

    assert json.loads(send(page)) == {"predictions": [2]}
    assert add_five() == {"predictions": [10]}


def test_it_fits_a_phone_and_follows_the_colour_scheme(page, visit):
    def colours():
        return page.evaluate(
            """() => [
                getComputedStyle(document.body).backgroundColor,
                Chart.getChart(document.querySelector("canvas")).options.scales.y.ticks.color,
            ]"""
        )

    page.set_viewport_size({"width": 340, "height": 700})
    visit("ui")
    expect(page.get_by_role("button", name="Send")).to_be_visible()
    light = colours()
    page.emulate_media(color_scheme="dark")
    page.wait_for_timeout(1500)

    assert not set(colours()) & set(light)
    assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_docs_can_call_a_model(page, visit):
    visit("docs")
    page.get_by_text("/v1/models/echo:predict").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()

    expect(page.locator(".live-responses-table")).to_contain_text(re.compile("200.*predictions", re.DOTALL))


def test_it_follows_a_server_through_a_failed_reload_and_its_end(page, tmp_path):
    (source := tmp_path / "model.py").write_text(MODELS.read_text())
    with ServerProcess(f"{source}:Echo") as server:
        page.goto(f"{server.url}/ui")
        expect(page.get_by_role("heading", level=2)).to_have_text("echoready")
        source.write_text(f"raise RuntimeError({MARKUP!r})")
        server.process.send_signal(signal.SIGHUP)
        expect(page.locator("#reason")).to_contain_text(re.compile(f"reload failed.*{re.escape(MARKUP)}"))
        assert "said" in send(page)

    expect(page.locator("#connection")).to_have_text("no answer from the server")
