"""Installs an environment that fits this machine's GPU, and runs check.py or speed.py in it.

This file runs before anything is installed. Unbatch and mosec share the environment, so that CUDA's
libraries, which are gigabytes, are fetched once. Later runs find it ready, and need no network.
"""

import argparse
import os
import sys
from pathlib import Path

from benchmarks.gpu.driver import NoGpu, first_gpu
from benchmarks.harness.environments import REQUIREMENTS, ROOT, install_exactly

_TOOLS = ["psutil", "pytest", "pytest-asyncio", "pytest-timeout"]


def install(extra: str | None) -> Path:
    project = f"{ROOT}[{extra}]" if extra else str(ROOT)
    own = ["--constraint", str(ROOT / "constraints.txt"), "--editable", project]
    return install_exactly(f"gpu-{extra or 'numpy'}", [*own, *REQUIREMENTS["mosec"], *_TOOLS])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("install").add_argument("extra", choices=["cuda12", "cuda13"])
    commands.add_parser("check", add_help=False).set_defaults(backend="cupy")
    commands.add_parser("speed", add_help=False).add_argument("--backend", default="cupy")
    arguments, others = parser.parse_known_args()

    if sys.version_info < (3, 11):  # noqa: UP036 (a fresh machine's own Python may well be older)
        sys.exit("Unbatch needs Python 3.11 or later. Name one, as in: make check-gpu PYTHON=python3.12")
    if arguments.command == "install":
        install(arguments.extra)
        return
    needs_gpu = arguments.backend == "cupy" and "--help" not in others
    try:
        extra = first_gpu().extra if needs_gpu else None
    except NoGpu as error:
        sys.exit(
            f'{error}\nNothing was run. Without a GPU there is only: make bench-gpu ARGS="--backend numpy"'
        )
    python = install(extra) / "bin" / "python"
    os.execv(python, [python, "-m", f"benchmarks.gpu.{arguments.command}", *sys.argv[2:]])


if __name__ == "__main__":
    main()
