"""`make check-gpu` picks the right CuPy, and passes nothing that it has not seen."""

import os
import subprocess
import sys

import pytest

from benchmarks.gpu.check import TESTS, run_tests
from benchmarks.gpu.driver import Gpu, NoGpu
from benchmarks.gpu.speed import judge
from benchmarks.harness.environments import ROOT


@pytest.mark.parametrize(
    ("cuda", "capability", "extra"),
    [
        ((12, 0), (9, 0), "cuda12"),
        ((13, 0), (7, 0), "cuda12"),
        ((13, 0), (7, 5), "cuda13"),
        ((14, 1), (12, 0), "cuda13"),
    ],
)
def test_cupy_fits_both_the_driver_and_the_gpu(cuda, capability, extra):
    assert Gpu("any", cuda, capability).extra == extra


def test_an_old_driver_is_refused():
    with pytest.raises(NoGpu, match=r"CUDA 11\.8.*Update the driver"):
        _ = Gpu("any", (11, 8), (8, 0)).extra


def test_without_a_gpu_it_fails_before_installing_anything(tmp_path):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PEER_VENVS": str(tmp_path)}
    command = [sys.executable, "-S", "-m", "benchmarks.gpu", "check"]  # -S hides all that is installed

    ended = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)

    assert ended.returncode == 1
    assert "NVIDIA" in ended.stderr and "Nothing was run" in ended.stderr
    assert not list(tmp_path.iterdir())


def test_a_skipped_test_is_not_a_pass(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # for a quick start
    (tmp_path / "conftest.py").write_text("def pytest_addoption(parser): parser.addoption('--timeout')")
    (tmp_path / "test_two.py").write_text("import pytest\ndef test_a(): pass\ndef test_b(): pytest.skip()")

    assert run_tests("claim", [str(tmp_path)]) == ("claim", "1 passed, 1 skipped", False)


def test_the_tests_that_it_names_exist():
    for arguments in TESTS.values():
        files, keywords = (arguments[:1], arguments[2:]) if "-k" in arguments else (arguments, [])
        for file in files:
            source = (ROOT / file).read_text()
            assert all(keyword in source for keyword in keywords)


@pytest.mark.parametrize(
    ("per_s", "errors", "met"), [(510, 0, [True, True]), (490, 0, [False, True]), (510, 1, [False, False])]
)
def test_speed_counts_only_without_errors(per_s, errors, met):
    others = {"unbatched": {"per_s": 100, "errors": 0}, "mosec": {"per_s": 400, "errors": 0}}

    findings = judge("vector", {"Unbatch": {"per_s": per_s, "errors": errors}, **others})

    assert [finding.is_met for finding in findings] == met
