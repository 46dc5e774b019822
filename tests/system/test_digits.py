"""The built-in model, from the checkout and as users install it."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import unbatch
from tests.support.serving import ServerProcess
from unbatch_client import Client

ROOT = Path(__file__).parents[2]


def held_out_accuracy(url):
    from scripts.train_digits import split_digits  # here, or every test process would import scikit-learn

    _, pixels, _, labels = split_digits()
    with Client(url) as client:
        return np.mean(client.infer("digits", {"pixels": pixels})["label"] == labels)


def test_it_reads_digits_that_it_was_not_trained_on():
    with unbatch.Server(port=0) as server:
        assert held_out_accuracy(server.url) >= 0.95


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_it_works_from_a_wheel_built_from_a_git_url_and_needs_no_scikit_learn(tmp_path):
    site = tmp_path / "site"
    offline = ["--no-index", "--no-build-isolation", "--no-deps", "--no-cache-dir"]
    install = [sys.executable, "-m", "pip", "install", *offline, "--target", site, f"git+{ROOT.as_uri()}"]
    subprocess.run(install, check=True, capture_output=True)
    (site / "sklearn.py").write_text("raise ImportError")
    with (site / "unbatch" / "demo" / "digits.py").open("a") as source:
        source.write("print('This is the installed copy.')")

    with ServerProcess(
        cwd=tmp_path, env={"PYTHONPATH": str(site)}, command=[site / "bin" / "unbatch"]
    ) as server:
        assert held_out_accuracy(server.url) >= 0.95
        assert "This is the installed copy." in server.log
