"""Forms and raw files on :predict."""

import contextlib
import gzip
import random
import threading
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.wire import http_request
from unbatch.api.protocols.uploads import PredictWithUploads
from unbatch_client.errors import InvalidArgument, TooLarge
from unbatch_client.wire.codec import Decoder

URL = "/v1/models/photo:predict"
JPEG = b"\xff\xd8\r\n--" + bytes(range(256)) + b"\r\n\0"
FORM = {"content-type": "multipart/form-data; boundary=b"}


def summary(image, note="none", box=0, k=3):
    return f"{zlib.crc32(image)} {note} {box} {k}"


def predictions(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()["predictions"]


def form(*parts):
    part = b'--b\r\nContent-Disposition: form-data; name="%b"\r\n\r\n%b\r\n'
    return b"".join(part % (name.encode(), content) for name, content in parts) + b"--b--\r\n"


async def test_a_forms_parts_are_inputs_and_parameters(http):
    fields = {"note": "é", "box": "[1, 2]", "k": "5", "timeout_micros": "9000000"}

    assert predictions(await http.post(URL, files={"image": JPEG}, data=fields)) == [summary(JPEG, "é", 3, 5)]


async def test_a_repeated_part_gives_several_rows(http):
    reply = await http.post(f"{URL}?k=1", files=[("image", JPEG), ("image", b"")])

    assert predictions(reply) == [summary(JPEG, k=1), summary(b"", k=1)]


async def test_a_blank_field_asks_for_the_default_unless_it_is_text(http):
    reply = await http.post(URL, files={"image": JPEG}, data={"note": "", "box": "", "k": ""})

    assert predictions(reply) == [summary(JPEG, note="")]


async def test_a_forms_rows_may_differ_in_length(http):
    body = form(("ids", b"[4, 5]"), ("ids", b"[6]"))
    reply = await http.post("/v1/models/tokens:predict", content=body, headers=FORM)

    assert [row[0] for row in predictions(reply)] == [9, 6]


async def test_a_form_suits_a_model_without_files(http):
    reply = await http.post("/v1/models/pair:predict", content=form(("a", b"1.5"), ("b", b"2")), headers=FORM)

    assert predictions(reply) == [{"sum": 3.5, "b_again": 2}]


@pytest.mark.parametrize("media_type", ["image/jpeg", "Audio/WAV; rate=8000", "video/mp4", "application/pdf"])
async def test_a_media_body_is_one_row(http, media_type):
    reply = await http.post(f"{URL}?k=5", content=JPEG, headers={"content-type": media_type})

    assert predictions(reply) == [summary(JPEG, k=5)]


@pytest.mark.parametrize(
    "media_type", ["application/x-www-form-urlencoded", "text/plain", "image/png", "multipart/form-data"]
)
async def test_json_is_json_whatever_its_type(http, media_type):
    reply = await http.post(URL, content=b' {"instances": ["a"]}', headers={"content-type": media_type})

    assert predictions(reply) == [summary(b"a")]


@pytest.mark.parametrize(
    ("body", "media_type"),
    [
        (JPEG, "application/x-www-form-urlencoded"),
        (JPEG, "application/octet-stream"),
        (b"{\xff", "application/json"),
        (b"%PDF-1.7", ""),
        (b"", "image/png"),
        (form(("file", JPEG)), FORM["content-type"]),
    ],
)
async def test_a_body_that_is_not_understood_gets_the_right_command(http, body, media_type):
    reply = await http.post(URL, content=body, headers={"content-type": media_type})

    assert reply.status_code == 400
    assert reply.json()["error"].endswith(f"curl -F image=@FILE localhost:8000{URL}")


async def test_a_file_is_not_blamed_for_being_bad_json(http):
    reply = await http.post(URL, content=JPEG + b"[" * 99, headers={"content-type": "text/plain"})

    assert reply.json()["error"].startswith("The body is not JSON, and its Content-Type is 'text/plain'.")


async def test_a_model_that_takes_no_file_points_to_an_example_that_works(http):
    reply = await http.post("/v1/models/pair:predict", content=JPEG, headers={"content-type": "image/jpeg"})
    assert "curl localhost:8000/v1/models/pair/example | curl" in reply.json()["error"]

    example = await http.get("/v1/models/pair/example")
    assert predictions(await http.post("/v1/models/pair:predict", content=example.content))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (form(("image", JPEG))[:-9], "ends before its closing boundary"),
        (b"--b\r\nno colon\r\n\r\n", "not valid multipart/form-data"),
        (b"--b\r\n\r\na\r\n--b--", "Missing Content-Disposition"),
        (b"--b\r\nContent-Disposition: form-data\r\n\r\na\r\n--b--", "Part 1 of the form has no name"),
        (form(("image", b"\r\n--b-a")), "Unexpected bytes after boundary"),
        (form(), "'image' is missing"),
        (form(("note", b"a")), "'image' is missing"),
        (form(("image", JPEG), ("note", b"\xff")), "not UTF-8"),
        (form(("image", JPEG), ("box", b"1,2")), "must be the JSON of one row of int32[2]"),
        (form(("image", JPEG), ("box", b"[1]")), "has shape [1]"),
        (form(("image", JPEG), ("k", b"many")), "'k' is 'many', but must be int"),
        (form(("image", JPEG), ("k", b"\xff")), "In the form, parameter 'k' is not UTF-8"),
        (form(("image", JPEG), ("k", b"1"), ("k", b"2")), "'k' twice"),
        (form(("image", JPEG), ("image", JPEG), ("note", b"a")), "once for each row"),
    ],
)
async def test_a_mistake_in_a_form_is_named_and_not_logged(http, caplog, body, cause):
    reply = await http.post(URL, content=body, headers=FORM)

    assert (reply.status_code, caplog.text) == (400, "")
    assert cause in reply.json()["error"]


@pytest.mark.parametrize(
    ("option", "boundary"),
    [
        ("boundary====1===", b"===1==="),
        ('charset=UTF-8; Boundary="a;b c" ', b"a;b c"),
        ("boundary=b;a=1", b"b"),
    ],
)
async def test_a_form_is_read_as_old_clients_write_it(http, option, boundary):
    headers = b'content-disposition: form-data; name=image; filename="caf\xe9.jpg"'
    body = b"Preamble\r\n--%b\r\n%b\r\n\r\n%b\r\n--%b--" % (boundary, headers, JPEG, boundary)
    content_type = f"multipart/form-data; {option}".strip()

    reply = await http.post(URL, content=body, headers={"content-type": content_type})

    assert predictions(reply) == [summary(JPEG)]


async def test_a_form_needs_its_boundary(http):
    reply = await http.post(URL, content=form(), headers={"content-type": "multipart/form-data"})

    assert "has no boundary" in reply.json()["error"]


@pytest.mark.parametrize("is_form", [False, True])
@pytest.mark.parametrize("is_compressed", [False, True])
async def test_a_large_file_is_read_in_a_thread(http, monkeypatch, is_form, is_compressed):
    threads, read = [], PredictWithUploads._read_parts
    monkeypatch.setattr(
        PredictWithUploads, "_read_parts", lambda *all: threads.append(threading.get_ident()) or read(*all)
    )
    image = random.Random(0).randbytes(9 * 2**20)
    body, headers = (form(("image", image)), FORM) if is_form else (image, {"content-type": "image/png"})
    if is_compressed:
        body, headers = gzip.compress(body, 1), headers | {"content-encoding": "gzip"}

    assert predictions(await http.post(URL, content=body, headers=headers)) == [summary(image)]
    assert len(threads) == 1 and threads != [threading.get_ident()]


@pytest.mark.parametrize(
    "parts",
    [
        [("image", b"a")] * 1000,
        [("image", b"a"), ("box", b"[1, 2%b]" % (b" " * 2**18))],
    ],
    ids=["many parts", "much JSON"],
)
async def test_a_form_that_is_slow_to_read_goes_to_another_process(site, http, monkeypatch, parts):
    offloader, calls = site.router._large._offloader, []
    monkeypatch.setattr(offloader, "run", lambda *all, run=offloader.run: calls.append(1) or run(*all))

    rows = predictions(await http.post(URL, content=form(*parts), headers=FORM))

    assert (len(rows), calls) == ([name for name, _ in parts].count("image"), [1])


def decode(repository, body, **limits):
    request = http_request(body)
    request.headers[b"content-type"] = FORM["content-type"].encode()
    return PredictWithUploads(repository.find("photo").signature, Decoder(**limits)).decode(request)


def test_parts_count_against_max_strings(repository):
    with pytest.raises(TooLarge, match="max_strings is 2"):
        decode(repository, form(*[("k", b"1")] * 3), max_strings=2)


@settings(max_examples=200, deadline=None)
@given(st.integers(0, 200), st.integers(0, 9), st.binary(max_size=4))
def test_a_damaged_form_is_read_or_refused(repository, at, removed, added):
    body = form(("image", b"a"), ("box", b"[1, 2]"), ("k", b"1"))

    with contextlib.suppress(InvalidArgument):
        assert decode(repository, body[:at] + added + body[at + removed :])[0].layout.rows == 1


@pytest.mark.parametrize("text", ["+/8=", "-_8=", "+/8", "-_\n8"])
async def test_base64_of_any_dialect(http, text):
    assert predictions(await http.post(URL, json={"instances": [{"b64": text}]})) == [summary(b"\xfb\xff")]


async def test_the_docs_offer_a_form_that_works_as_it_is_filled_in(http):
    paths = (await http.get("/openapi.json")).json()["paths"]
    media_type, body = next(iter(paths[URL]["post"]["requestBody"]["content"].items()))
    parts = body["schema"]["properties"]

    assert (media_type, parts.pop("image")["format"]) == ("multipart/form-data", "binary")
    reply = await http.post(URL, files={"image": JPEG}, data={name: parts[name]["example"] for name in parts})
    assert predictions(reply) == [summary(JPEG)]
