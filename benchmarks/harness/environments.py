"""One virtual environment for each server.

Unbatch gets its own too. If it shared library pages with the benchmark, its PSS would look smaller.
"""

import os
import subprocess
import sys
import venv
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDER = Path(os.environ.get("PEER_VENVS", ROOT / ".peers")).resolve()

REQUIREMENTS = {
    "unbatch": ["--constraint", str(ROOT / "constraints.txt"), "--editable", str(ROOT)],
    "pytriton": ["nvidia-pytriton==0.7.0"],
    "mosec": ["mosec==0.9.8", "numpy", "orjson"],
    "litserve": ["litserve==0.2.19", "numpy", "orjson"],
    "fastapi": ["fastapi", "uvicorn[standard]", "numpy", "orjson"],
}


def install(name: str, extra_requirements: Sequence[str] = ()) -> Path:
    return install_exactly(name, [*REQUIREMENTS[name], *extra_requirements])


def install_exactly(name: str, requirements: Sequence[str]) -> Path:
    """The environment's folder. It is made or updated only if its requirements have changed."""
    folder = FOLDER / name
    receipt, wanted = folder / "installed.txt", "\n".join(requirements)
    if "--constraint" in requirements:
        wanted += "\n" + (ROOT / "constraints.txt").read_text()
    if not receipt.exists() or not set(wanted.splitlines()) <= set(receipt.read_text().splitlines()):
        print(f"Installing {name} in {folder}", file=sys.stderr)
        if not (folder / "bin" / "pip").exists():
            venv.create(folder, with_pip=True, symlinks=True)
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", *requirements], check=True)
        receipt.write_text(wanted)
    return folder


def site_packages(folder: Path) -> Path:
    return next(folder.glob("lib/python*/site-packages"))


def version(folder: Path, package: str) -> str:
    return next(iter(metadata.distributions(name=package, path=[str(site_packages(folder))]))).version
