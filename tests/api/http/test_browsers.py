"""A web page may call the server only if it is the server's own, or cors_origins allows it."""

import httpx
import pytest

import unbatch
from tests.support.sockets import Caller, echoing_site, settle
from unbatch.api.settings import ServerSettings

PAGE, HERE = "https://app.example", "127.0.0.1:8000"


async def status_of(headers, method="POST", path="/", **settings):
    lines = "".join(f"{name}: {value}\r\n" for name, value in {"Host": HERE, **headers}.items())
    caller = Caller(echoing_site(**settings)).send(f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode())
    await settle()
    return caller.replies[0][0]


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": PAGE},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:3000"},
        {"Origin": "http://[broken"},
        {"Origin": "http://rebound.example:8000", "Host": "rebound.example:8000"},
        {"Origin": "http://rebound.example", "Host": "rebound.example", "Sec-Fetch-Site": "same-origin"},
        {"Origin": "http://localhost.evil.example", "Host": "localhost.evil.example"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "no-cors"},
    ],
)
@pytest.mark.parametrize("method", ["POST", "GET"])
async def test_another_sites_page_is_refused(headers, method):
    assert await status_of(headers, method) == 403


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Host": "models.example"},
        {"Sec-Fetch-Mode": "cors"},
        {"Origin": f"http://{HERE}"},
        {"Origin": "http://localhost:8000", "Host": "localhost:8000"},
        {"Origin": "http://[::1]:8000", "Host": "[::1]:8000"},
        {"Origin": "https://models.example", "Host": "models.example"},
        {"Origin": "https://models.example", "Sec-Fetch-Site": "same-origin"},
    ],
    ids=["curl", "proxy", "Node", "/ui", "localhost", "IPv6", "TLS proxy", "proxy that changes Host"],
)
async def test_other_clients_and_our_own_pages_pass(headers):
    assert await status_of(headers) == 200


async def test_a_link_from_another_site_can_be_followed_but_its_form_cannot_be_sent():
    headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}

    assert (await status_of(headers, "GET"), await status_of(headers, "POST")) == (200, 403)


@pytest.mark.parametrize(
    ("allowed", "status"),
    [
        ("*", 200),
        ("HTTPS://App.Example:443/", 200),
        (f'["http://a", "{PAGE}"]', 200),
        ("http://app.example", 403),
    ],
)
async def test_cors_origins_as_people_type_them(allowed, status):
    assert await status_of({"Origin": PAGE}, cors_origins=allowed) == status


@pytest.mark.parametrize("allowed", ["app.example", "https://app.example/page", "https://*.example"])
def test_what_is_not_an_origin_is_refused(allowed):
    with pytest.raises(unbatch.LoadError, match="is not an origin"):
        ServerSettings.check({"cors_origins": allowed}, "Settings")


def test_an_allowed_page_gets_its_preflight_without_the_key_and_can_read_every_reply():
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
    with (
        unbatch.Server(port=0, api_key="k", cors_origins=[PAGE]) as server,
        httpx.Client(base_url=server.url, headers={"origin": PAGE}, trust_env=False) as page,
    ):
        url, body = "/v1/models/digits:predict", {"instances": [[0] * 64]}
        replies = [
            preflight := page.options(url, headers=asking),
            page.post(url, json=body, headers={"authorization": "Bearer k"}),
            page.post(url, json=body),
        ]
        foreign = page.options(url, headers=asking | {"origin": "https://other.example"})

    assert [reply.status_code for reply in replies] == [200, 200, 401]
    assert {reply.headers["access-control-allow-origin"] for reply in replies} == {PAGE}
    assert preflight.headers["access-control-allow-headers"] == "authorization"
    assert (foreign.status_code, "access-control-allow-origin" in foreign.headers) == (403, False)


@pytest.mark.parametrize(
    ("line", "headers", "status"),
    [
        ("GET /ui", {}, 200),
        ("GET /docs?from=banner", {}, 200),
        ("GET /ui/files/live.js", {"Origin": "http://models.example", "Host": "models.example"}, 200),
        ("GET /ui", {"Content-Length": 10**6}, 401),
        ("POST /ui", {}, 401),
        ("GET /ui/report?/ui", {}, 401),
    ],
)
async def test_a_page_loads_without_the_key_but_its_data_does_not(line, headers, status):
    method, path = line.split()
    assert await status_of(headers, method, path, api_key="k") == status
