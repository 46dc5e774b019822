"""What the live page is given. tests/slow/ui tries the page itself."""

import json
import re

import pytest

from tests.support.serving import wait_until


def test_failures_are_listed_by_request_id_and_never_quote_an_input(http):
    def send(model, row, request_id):
        headers = {"x-request-id": request_id}
        return http.post(f"/v1/models/{model}:predict", json={"instances": [row]}, headers=headers)

    replies = [send("embed", "fail SECRET", "ui-500"), send("affine", ["SECRET", 1], "ui-400")]
    for _ in range(30):
        send("embed", "refuse", "ui-flood")
    text = wait_until(lambda: (text := http.get("/ui/report").text).count("ui-flood") and text)

    assert all("SECRET" in reply.text for reply in replies)
    assert "SECRET" not in text
    listed = {(each["model"], each["status"], each["request_id"]) for each in json.loads(text)["failures"]}
    assert listed >= {("embed", 500, "ui-500"), ("affine", 400, "ui-400")}


@pytest.mark.parametrize(
    ("model", "fields"),
    [
        ("affine", [("x", "json", "[1.0, 1.0]"), ("scale", "json", "2.0")]),
        ("loan", [("age", "json", "30"), ("income", "json", '"NaN"')]),
        ("embed", [("text", "text", "some text")]),
        ("echo", [("data", "file", "")]),
        ("team/count", [("n", "json", "1")]),
    ],
)
def test_the_form_is_filled_from_the_example(http, model, fields):
    described = http.get(f"/ui/form/{model}").json()
    assert [(field["name"], field["kind"], field["value"]) for field in described] == fields


@pytest.mark.parametrize("page", ["/ui", "/ui/", "/docs"])
def test_a_page_links_only_to_what_lies_beside_it(http, page):
    links = re.findall(r'(?:src|href)="(.*?)"', http.get(page, follow_redirects=True).text)

    assert len(links) >= 3
    assert [link for link in links if link.startswith("/") or ":" in link] == []
    assert {http.get(link).status_code for link in links} == {200}


@pytest.mark.parametrize("name", ["chart.js", "swagger-ui.js", "swagger-ui.css"])
def test_a_library_is_served_from_its_package_and_only_once(http, name):
    first = http.get(f"/ui/libraries/{name}")
    again = http.get(f"/ui/libraries/{name}", headers={"if-none-match": first.headers["etag"]})

    assert len(first.content) > 100_000
    assert (again.status_code, again.content) == (304, b"")


@pytest.mark.parametrize("path", ["files/report.py", "files/..%2Freport.py", "libraries/redoc.js"])
def test_no_other_file_is_served(http, path):
    assert http.get(f"/ui/{path}").status_code == 404
