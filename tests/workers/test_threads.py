"""Workers get as many compute threads as the CPU limit leaves room for."""

import os

import pytest

import unbatch
from unbatch.workers import threads

MODEL = """
import threadpoolctl, unbatch

@unbatch.model(inputs={"x": "int64"}, outputs={"threads": "int64"})
def blas(x):
    return [threadpoolctl.threadpool_info()[0]["num_threads"]] * len(x)
"""


def v1_limit(folder, quota_micros):
    return {f"{folder}/cpu.cfs_quota_us": quota_micros, f"{folder}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("memberships", "files", "limits"),
    [
        pytest.param("0::/", {"cpu.max": "250000 100000"}, [2.5], id="v2 container"),
        pytest.param("0::/", {"cpu.max": "max 100000"}, [], id="v2 without a limit"),
        pytest.param(
            "0::/ml.slice/a:b.service",
            {"ml.slice/a:b.service/cpu.max": "400000 100000", "ml.slice/cpu.max": "100000 50000"},
            [4, 2],
            id="v2 service in a slice",
        ),
        pytest.param(
            "5:cpuset:/other\n4:cpu,cpuacct:/docker/1f\n0::/",
            v1_limit("cpu", 300000) | v1_limit("cpu/other", 100000),
            [3],
            id="v1 container",
        ),
        pytest.param(
            "1:cpu:/job", v1_limit("cpu", -1) | v1_limit("cpu/job", 50000), [0.5], id="v1 on the host"
        ),
        pytest.param("0::/", {}, [], id="cgroups not mounted"),
        pytest.param(None, {}, [], id="not Linux"),
    ],
)
def test_limits_are_read_from_cgroups(tmp_path, memberships, files, limits):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    if memberships:
        contents["proc/self/cgroup"] = memberships
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")

    assert list(threads.cpu_limits(tmp_path)) == limits


@pytest.mark.parametrize(
    ("limits", "workers", "expected"),
    [([], 1, 63), ([100], 1, 63), ([8], 1, 7), ([8], 3, 2), ([8, 2.5], 1, 2), ([0.1], 1, 1), ([2], 4, 1)],
)
def test_workers_share_the_tightest_limit_on_a_host_of_64_cores(monkeypatch, limits, workers, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(threads, "cpu_limits", lambda: limits)

    assert threads.threads_per_worker(workers) == expected


@pytest.mark.parametrize(
    ("given", "omp", "mkl"),
    [
        ({}, "7", "7"),
        ({"OMP_NUM_THREADS": ""}, "7", "7"),
        ({"OMP_NUM_THREADS": "4,2"}, "4,2", "4"),
        ({"MKL_NUM_THREADS": "3"}, "7", "3"),
    ],
)
def test_the_users_own_counts_win(monkeypatch, given, omp, mkl):
    monkeypatch.setattr(os, "environ", given)

    environment = threads.worker_environment(7)

    assert (environment["OMP_NUM_THREADS"], environment["MKL_NUM_THREADS"]) == (omp, mkl)


def test_workers_do_not_inherit_the_api_key(monkeypatch):
    monkeypatch.setattr(os, "environ", {"UNBATCH_API_KEY": "secret", "unbatch_api_key": "secret", "A": "b"})

    environment = threads.worker_environment(1)

    assert "secret" not in environment.values()
    assert environment["A"] == "b"


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="threadpoolctl can't see Apple's BLAS")
async def test_the_count_reaches_the_models_blas(tmp_path, monkeypatch):
    (tmp_path / "model.py").write_text(MODEL)
    monkeypatch.setenv("OMP_NUM_THREADS", "")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "")

    async with unbatch.Engine(tmp_path / "model.py") as engine:
        assert (await engine.infer({"x": 0}))["threads"] == threads.threads_per_worker(1)
