"""What pip makes of the project. These need the package index."""

import subprocess
import sys
import venv

from tests.support.docs_examples import REPOSITORY


def test_every_dependency_of_the_image_has_a_wheel_for_arm(tmp_path):
    platforms = [
        f"--platform=manylinux{glibc}_aarch64" for glibc in (2014, *(f"_2_{n}" for n in range(17, 42)))
    ]
    command = [sys.executable, "-m", "pip", "install", "--dry-run", f"--target={tmp_path}", *platforms]
    command += [
        "--only-binary=:all:",
        "--python-version=3.13",
        "--constraint=constraints.txt",
        ".[onnx,grpc]",
    ]

    subprocess.run(command, cwd=REPOSITORY, check=True)


def test_the_client_installs_and_runs_without_the_server(tmp_path):
    venv.create(tmp_path, with_pip=True)
    python = [tmp_path / "bin/python", "-I"]
    subprocess.run([*python, "-m", "pip", "install", REPOSITORY / "client"], check=True)

    subprocess.run([*python, "-c", "from unbatch_client import AsyncClient, Client"], check=True)
    subprocess.run([*python, "-m", "unbatch_client.score", "--help"], check=True)
    listed = subprocess.check_output([*python, "-m", "pip", "list"], text=True).split()
    assert not {"unbatch", "fastapi", "uvicorn", "pydantic", "matplotlib"}.intersection(listed)
