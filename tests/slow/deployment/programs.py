"""Runs the real programs that `make test-deployment` installs."""

import contextlib
import os
import subprocess
from pathlib import Path

import httpx
import yaml

from tests.support.serving import wait_until

REPOSITORY = Path(__file__).parents[3]
DOCKER = REPOSITORY / "docker"
INSTALLED = REPOSITORY / ".peers/deployment"
CONDA_BIN = INSTALLED / "conda/bin"
MODELS = Path(__file__).with_name("models.py")


def run(*command, **options):
    """The output of a command that must succeed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextlib.contextmanager
def running(*command, until=lambda: True, env=None):
    """A server, from when `until()` holds. What it prints goes to our own output."""
    with subprocess.Popen(list(map(str, command)), env=os.environ | (env or {})) as process:
        try:
            wait_until(lambda: process.poll() is not None or until(), timeout_s=120)
            assert process.poll() is None, f"{command[0]} exited with {process.returncode}"
            yield process
        finally:
            process.kill()


def status_of(url, **options):
    """None if nothing answers."""
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False, **{"verify": False} | options).status_code
    return None


def read_yaml(path):
    return yaml.safe_load(path.read_text())
