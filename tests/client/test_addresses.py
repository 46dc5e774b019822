"""Where the client connects, and what it says of itself."""

import tomllib
from pathlib import Path

import pytest

import unbatch
from tests.support.docs_examples import REPOSITORY
from unbatch_client import NotFound, Unavailable, UnbatchError, __version__


def test_the_client_names_itself(connect, gateway):
    connect(gateway.url).infer("affine", [1, 2])

    assert gateway.user_agents == {f"unbatch-client/{__version__}"}


def test_a_redirect_is_not_followed_and_its_target_is_named(connect, gateway):
    gateway.script = ["redirect"]

    with pytest.raises(UnbatchError, match=r"308, a redirect to 'https://models\.example/v2'"):
        connect(gateway.url).infer("affine", [1, 2])


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "unbatch.sock"
    target = f"{Path(__file__).with_name('models.py')}:affine"
    with unbatch.Server(target, port=0, unix_socket=path, root_path="/team/a") as server:
        yield {"url": server.url, "path": path}


@pytest.mark.parametrize("url", ["{url}/team/a/", "unix:{path}", "unix://{path}", "unix:{path}:/team/a"])
def test_a_server_is_reached_under_a_prefix_and_on_a_unix_socket(connect, places, url):
    assert connect(url.format(**places)).infer("affine", [1, 2])["y"].tolist() == [3, 5]


def test_the_prefix_is_sent(connect, places):
    with pytest.raises(NotFound):
        connect("unix:{path}:/team/b".format(**places)).metadata("affine")


def test_a_missing_socket_is_named(connect, tmp_path):
    with pytest.raises(Unavailable, match=r"unix:.*gone\.sock"):
        connect(f"unix:{tmp_path}/gone.sock", retries=0).infer("affine", [1, 2])


def test_the_client_alone_has_the_version_and_the_bounds_of_the_whole():
    whole, alone = (
        tomllib.loads((REPOSITORY / folder / "pyproject.toml").read_text())["project"]
        for folder in (".", "client")
    )

    assert whole["version"] == __version__
    assert set(alone["dependencies"]) < set(whole["dependencies"])
