"""The API key and TLS, for the SDK and for the load tester."""

import ssl
from pathlib import Path

import numpy as np
import pytest

import unbatch
from tests.support.serving import make_certificate
from unbatch_client import Client, TooLarge, Unauthenticated, Unavailable, UnbatchError
from unbatch_client.load.cli import main

KEY = "open-sesame"


@pytest.fixture(scope="module")
def certificate_and_key(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def url(certificate_and_key):
    certificate, key = certificate_and_key
    settings = {"api_key": KEY, "tls_cert": certificate, "tls_key": key}
    with unbatch.Server(f"{Path(__file__).with_name('models.py')}:affine", port=0, **settings) as server:
        yield server.url


@pytest.fixture
def certificate(certificate_and_key):
    return certificate_and_key[0]


@pytest.fixture
def tls(certificate):
    return ssl.create_default_context(cafile=certificate)


def test_the_key_comes_from_an_argument_or_the_environment(connect, url, tls, monkeypatch):
    assert connect(url, tls=tls, api_key=KEY).infer("affine", [1, 2])["y"].tolist() == [3, 5]

    monkeypatch.setenv("UNBATCH_API_KEY", f"{KEY}\n")
    assert connect(url, tls=tls).infer("affine", [1, 2])["y"].tolist() == [3, 5]


@pytest.mark.parametrize("rows", [1, 1_000_000])
def test_a_wrong_key_is_refused_however_large_the_request(connect, url, tls, rows):
    with pytest.raises(Unauthenticated):
        connect(url, tls=tls, api_key="guess").infer("affine", {"x": np.zeros((rows, 2), np.float32)})


def test_a_request_past_the_size_limit_is_too_large(client):
    with pytest.raises(TooLarge):
        client.infer("affine", {"x": np.zeros((9_000_000, 2), np.float32)})


def test_an_unknown_certificate_is_refused_and_not_taken_for_an_outage(connect, url):
    with pytest.raises(UnbatchError, match="certificate verify failed") as raised:
        connect(url, api_key=KEY).wait_until_ready()
    assert not isinstance(raised.value, Unavailable)


def test_a_key_cannot_add_a_header():
    with pytest.raises(ValueError, match="API key"):
        Client(api_key="a\r\nX-Admin: yes")


def test_tls_settings_are_not_silently_unused(tls):
    with pytest.raises(ValueError, match="not encrypted"):
        Client("http://127.0.0.1:8000", tls=tls)


def test_the_load_tester_gets_in_and_keeps_the_key_to_itself(url, certificate, capsys):
    flags = f"--model affine --concurrency 2 --duration 0.1 --api-key {KEY} --json - --max-error-fraction 0"

    assert main([url, "--ca-file", str(certificate), *flags.split()]) == 0
    assert KEY not in "".join(capsys.readouterr())


def test_a_stream_tells_a_bad_certificate_from_an_outage_too(connect, url):
    with pytest.raises(UnbatchError, match="certificate verify failed") as raised:
        next(connect(url, api_key=KEY).stream("affine", {"x": np.zeros(2, np.float32)}))
    assert not isinstance(raised.value, Unavailable)
