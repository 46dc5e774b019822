"""A replacement worker never serves another version than the rest."""

import asyncio
import contextlib
import logging

import numpy as np
import psutil
import pytest

import unbatch
from tests.support.serving import until
from unbatch.models.definition import definition_of
from unbatch.workers.version import difference

MODEL = """
import itertools, os, pathlib, numpy as np, unbatch, helper

@unbatch.model(inputs=dict(x="float32"), outputs=dict({outputs}), check_independence=False)
class Scale:
    def __init__(self, worker_index):
        here = pathlib.Path(__file__).parent
        self.weight, self.index, self.calls = float((here / "weight").read_text()), worker_index, 0
        with (here / "pids").open("a") as pids:
            print(os.getpid(), file=pids)
        self.own = (here / "pids").read_text().split().index(str(os.getpid()))
        self.random = np.random.default_rng(self.own)

    def __call__(self, x):
        self.calls += 1
        y = helper.shift(x * self.weight)
        return dict({answers})
"""
UNSTEADY = {
    "random": "y + self.random.random(len(x))",
    "count": "y + self.calls",
    "by_index": "y + self.index",
    "by_process": "y + self.own",
}


class Deployment:
    def __init__(self, folder, **other_outputs):
        self.folder, self.model = folder, folder / "scale.py"
        answers = {"y": "y"} | other_outputs
        self.model.write_text(
            MODEL.format(
                outputs=", ".join(f"{name}='float32'" for name in answers),
                answers=", ".join(f"{name}={code}" for name, code in answers.items()),
            )
        )
        self.write("helper.py", "def shift(y): return y")
        self.write("weight", "2")

    def write(self, name, text):
        (self.folder / name).write_text(text)

    @property
    def pids(self):
        return list(map(int, (self.folder / "pids").read_text().split()))

    def kill(self, *pids):
        for pid in pids:
            with contextlib.suppress(psutil.NoSuchProcess):
                psutil.Process(pid).kill()


async def answers_of(engine, workers):
    """Each request is a full batch, so that every idle worker gets one."""
    results = await asyncio.gather(*(engine.infer({"x": np.ones(64)}) for _ in range(2 * workers)))
    return {value for result in results for value in result["y"].tolist()}


def ready_workers(engine):
    return engine._repository.models["scale"].workers.ready_count


@pytest.fixture(autouse=True)
def _log_reloads(caplog):
    caplog.set_level(logging.INFO, "unbatch")


async def test_changed_weights_reload_every_worker_even_if_the_lost_one_never_ran(tmp_path, caplog):
    deployment = Deployment(tmp_path, random=UNSTEADY["random"])
    async with unbatch.Engine(deployment.model, workers=2) as engine:
        await engine.infer({"x": [1]})
        first_pids, model = deployment.pids, engine._repository.models["scale"]
        deployment.write("weight", "3")
        model.workers._idle[0].kill("The test ended it.")

        while "Reloaded scale" not in caplog.text:
            assert len(await answers_of(engine, workers=2)) == 1
            await asyncio.sleep(0.02)

        assert await answers_of(engine, workers=2) == {3}
        await until(lambda: not any(map(psutil.pid_exists, first_pids)))
    assert "Output 'y' has changed" in caplog.text


async def test_changed_weights_are_noticed_with_no_batch_to_show_it(tmp_path, caplog):
    deployment = Deployment(tmp_path)
    async with unbatch.Engine(deployment.model, workers=2) as engine:
        deployment.write("weight", "3")
        deployment.kill(deployment.pids[0])
        await until(lambda: "Reloaded scale" in caplog.text)

        assert await answers_of(engine, workers=2) == {3}
    assert "weight' has changed on disk" in caplog.text


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [(1, 1, True), (np.nan, np.nan, True), (1, 2, False), ([1] * 2000, [1] * 999 + [2] + [1] * 1000, False)],
)
def test_requests_suit_another_version_only_if_its_defaults_are_the_same(one, other, expected):
    def signature(default):
        declare = unbatch.model(
            inputs={"x": "float32[2000]"}, outputs={"y": "bool"}, defaults={"x": default}, name="m"
        )
        return definition_of(declare(lambda x: x)).signature

    assert signature(one).is_interchangeable_with(signature(other)) == expected


async def test_waiting_requests_move_to_the_new_code_but_touching_a_file_changes_nothing(tmp_path, caplog):
    deployment = Deployment(tmp_path)
    async with unbatch.Engine(deployment.model) as engine:
        (tmp_path / "helper.py").touch()
        (tmp_path / "weight").touch()
        deployment.kill(*deployment.pids)
        assert await answers_of(engine, workers=1) == {2}
        assert "Reloading" not in caplog.text

        deployment.write("helper.py", "def shift(y): return y + 10")
        deployment.kill(deployment.pids[-1])
        abandoned = asyncio.create_task(engine.infer({"x": np.ones(10**6)}))
        assert (await engine.infer({"x": 1}))["y"] == 12
        abandoned.cancel()

    assert "Module 'helper' has changed" in caplog.text
    assert engine._repository.models["scale"].stats.hang_ups == 1


async def test_after_a_broken_deployment_the_replacement_runs_the_old_code(tmp_path, caplog):
    deployment = Deployment(tmp_path)
    async with unbatch.Engine(deployment.model) as engine:
        deployment.write("helper.py", "def shift(y) return y")
        deployment.kill(*deployment.pids)

        assert await answers_of(engine, workers=1) == {2}
    assert "SyntaxError" in caplog.text


async def test_a_replacement_that_fails_what_the_others_pass_is_kept_out(tmp_path, caplog):
    deployment = Deployment(tmp_path, inverse="y + 1 / self.weight")
    async with unbatch.Engine(deployment.model, workers=2) as engine:
        await answers_of(engine, workers=2)
        deployment.write("weight", "0")
        deployment.kill(deployment.pids[0])
        await until(lambda: "fails what the others pass" in caplog.text)
        assert await answers_of(engine, workers=2) == {2}

        deployment.write("weight", "2")
        await until(lambda: ready_workers(engine) == 2)


async def test_answers_that_differ_for_other_reasons_raise_no_alarm(tmp_path, caplog):
    deployment = Deployment(tmp_path, **UNSTEADY)
    async with unbatch.Engine(deployment.model, workers=2) as engine:
        for value in range(20):
            await engine.infer({"x": [value]})

        deployment.kill(*deployment.pids)
        await until(lambda: caplog.text.count("Replacing") == 2 and ready_workers(engine) == 2)

    assert "Reloading" not in caplog.text


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (np.float32([1, np.nan, np.inf]), np.float32([1.000001, np.nan, np.inf]), 0),
        (np.float16([1000]), np.float16([1001]), 0),
        (np.float64([1e308]), np.float64([-1e308]), 1),
        (np.float32([4, 1]), np.float32([4, 2]), 0.25),
        (np.float32([1]), np.float32([np.nan]), 1),
        (np.int64([2**60]), np.int64([2**60 + 1]), 1),
        (np.array(["a"], object), np.array(["a"], object), 0),
        ([np.ones(0), np.ones(2)], [np.ones(0), np.ones(3)], 1),
    ],
)
def test_how_far_apart_two_outputs_are(one, other, expected):
    assert difference(one, other) == expected
