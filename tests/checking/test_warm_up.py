import asyncio
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.checking import graphs
from tests.support.scraping import metric
from tests.support.serving import ServerProcess, wait_until
from unbatch_client import AsyncClient

CALLERS = 4


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("warm_up")


@pytest.fixture(scope="module")
def server(folder):
    targets = [
        Path(__file__).with_name("served.py"),
        graphs.softmax(folder / "over_batch.onnx", axis=0),
        graphs.softmax(folder / "over_row.onnx", axis=1),
        graphs.lookup_from_100(folder / "lookup.onnx"),
    ]
    # A batch runs as soon as it is full and not before, so any model that may batch does.
    batching = ["--max-batch-size", CALLERS, "--batch-timeout-micros", 20_000_000]
    with ServerProcess(*targets, *batching, "--init", f"calls={folder / 'calls'}") as server:
        # On a slow machine, the checks go on after start-up.
        wait_until(
            lambda: all(
                log_lines(server, name) for name in ("centred", "over_batch", "lookup", "crashes", "hangs")
            )
        )
        wait_until(lambda: not any(unbatched_reason(server, name) for name in ("over_row", "rescales")))
        yield server


async def infer_together(server, name, first=0):
    async with AsyncClient(server.url) as client:
        rows = [np.full(4, first + at % 2, np.float32) for at in range(CALLERS)]
        return await asyncio.gather(*(client.infer(name, {"x": row}) for row in rows))


def unbatched_reason(server, name):
    parameters = server.http.get(f"/v2/models/{name}/config").json().get("parameters")
    return parameters and parameters["unbatched_reason"]["string_value"]


def gauge(server, name, model):
    return metric(server.http, name, model=model)


def log_lines(server, name):
    return [line for line in server.log.splitlines() if f"Model {name!r}" in line]


@pytest.mark.parametrize(("name", "answer_alone"), [("centred", 0), ("over_batch", 1)])
async def test_a_dependent_model_is_served_unbatched_and_says_why(server, name, answer_alone):
    for answer in await infer_together(server, name):
        assert answer.batch_size == 1
        assert (answer["y"] == answer_alone).all()

    config = server.http.get(f"/v2/models/{name}/config").json()
    reason = unbatched_reason(server, name)
    (line,) = log_lines(server, name)
    assert "dynamic_batching" not in config
    assert reason.startswith("Output 'y' changes")
    assert "served unbatched" in line
    assert reason in line


@pytest.mark.parametrize("name", ["over_row", "opted_out"])
async def test_other_models_are_batched_without_a_word(server, name):
    assert {answer.batch_size for answer in await infer_together(server, name)} == {CALLERS}
    assert "dynamic_batching" in server.http.get(f"/v2/models/{name}/config").json()
    assert not log_lines(server, name)


@pytest.mark.parametrize(
    ("name", "cause"), [("lookup", "Gather"), ("crashes", "exited with code 3"), ("hangs", "ran for longer")]
)
async def test_a_model_that_fails_on_made_up_rows_is_batched_once_real_ones_pass(server, name, cause):
    (line,) = log_lines(server, name)
    assert "until real rows" in line
    assert cause in line
    assert "not yet" in unbatched_reason(server, name)
    assert (gauge(server, "unbatched", name), gauge(server, "dependent", name)) == (1, 0)

    async with AsyncClient(server.url) as client:
        for row in 100 + np.eye(4, dtype=np.float32):
            assert (await client.infer(name, {"x": row})).batch_size == 1
    wait_until(lambda: not unbatched_reason(server, name))

    assert {answer.batch_size for answer in await infer_together(server, name, first=100)} == {CALLERS}


async def test_a_leak_that_only_real_rows_set_off_ends_batching(server):
    assert gauge(server, "unbatched", "rescales") == 0

    async with AsyncClient(server.url) as client:
        while not unbatched_reason(server, "rescales"):
            for _ in range(20):
                await client.infer("rescales", {"x": np.float32([[1], [2], [3], [200]]).repeat(4, axis=1)})

    assert (gauge(server, "unbatched", "rescales"), gauge(server, "dependent", "rescales")) == (1, 1)
    assert unbatched_reason(server, "rescales") in log_lines(server, "rescales")[0]
    assert {answer.batch_size for answer in await infer_together(server, "rescales")} == {1}


async def test_new_workers_are_not_checked_again_and_stay_unbatched(server, folder):
    def calls_by_worker():
        return Counter(map(int, (folder / "calls").read_text().split()))

    old = calls_by_worker()
    for pid in old:
        psutil.Process(pid).kill()
    wait_until(lambda: len(calls_by_worker()) == 2 * len(old))
    wait_until(lambda: server.http.get("/v2/models/centred/ready").is_success)

    assert max((calls_by_worker() - old).values()) <= 1 + 8  # the example, and the recorded batches
    assert {answer.batch_size for answer in await infer_together(server, "centred")} == {1}
    assert len(log_lines(server, "centred")) == 1
