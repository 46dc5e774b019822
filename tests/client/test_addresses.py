"""Where the client connects, and what it says of itself."""

import tomllib

import pytest

from tests.support.docs_examples import REPOSITORY
from unbatch_client import Unavailable, UnbatchError, __version__


def test_the_client_names_itself(connect, gateway):
    connect(gateway.url).infer("affine", [1, 2])

    assert gateway.user_agents == {f"unbatch-client/{__version__}"}


def test_a_redirect_is_not_followed_and_its_target_is_named(connect, gateway):
    gateway.script = ["redirect"]

    with pytest.raises(UnbatchError, match=r"308, a redirect to 'https://models\.example/v2'"):
        connect(gateway.url).infer("affine", [1, 2])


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
