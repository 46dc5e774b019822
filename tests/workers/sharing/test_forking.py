"""A worker that is forked from a template behaves as one that started afresh."""

import json
import os
import signal
import sys

import psutil
import pytest

import unbatch
from tests.support.serving import until
from unbatch.workers.sharing import families, template

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks workers.")

LIBRARY = """
import os, pathlib, random
import numpy as np
VERSION, IMPORTED_BY, COLOUR = 1, os.getpid(), os.environ.get("COLOUR")
WEIGHTS = pathlib.Path(__file__).parents[1].joinpath("weights").read_text()
os.environ["LIBRARYS_OWN"] = "1"
UNSEEDED = [random.random, random.Random().random, np.random.random, np.random.default_rng().random]
SEEDED = [random.Random(1).random, np.random.RandomState(1).random, np.random.default_rng(1).random]
"""
MODEL = """
import ctypes, json, logging, os, sys, unbatch
IMPORTED_BY = os.getpid()

@unbatch.model(inputs={{"code": "str"}}, outputs={{"value": "str"}}, check_independence=False)
class Evaluate:
    def __init__(self):
        global library
        {preparation}
        import library

    def __call__(self, code):
        return [json.dumps(eval(each[1:])) if each[:1] == "=" else "" for each in code]
"""


def engine_in(folder, preparation=""):
    os.environ.pop("PYTEST_CURRENT_TEST", None)  # workers share only if their environments are the same
    folder.mkdir()
    (folder / "model.py").write_text(MODEL.format(preparation=preparation))
    return unbatch.Engine(folder / "model.py", isolate_failures=False)


def write_library(folder, text=LIBRARY):
    (folder / "site-packages").mkdir(exist_ok=True)
    (folder / "site-packages" / "library.py").write_text(text)
    return folder / "site-packages"


async def ask(engine, code):
    return json.loads((await engine.infer({"code": f"={code}"}))["value"].item())


async def is_forked(engine):
    return await ask(engine, "library.IMPORTED_BY != os.getpid()")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("forking")


@pytest.fixture(scope="module")
async def first(folder):
    """The first worker of the family. Every later one may be forked, however busy the machine is."""
    with pytest.MonkeyPatch.context() as patch:
        (folder / "weights").write_text("old")
        patch.syspath_prepend(write_library(folder))
        patch.setattr(families, "_LEAST_WORKERS_TO_SHARE", 2)
        patch.setattr(families, "_LEAST_IMPORT_LIMIT_S", 60)
        patch.setattr(template, "_FORK_PATIENCE_S", 60)
        async with engine_in(folder / "first") as engine:
            yield engine


@pytest.fixture(scope="module")
async def forked(first, folder):
    async with engine_in(folder / "forked") as engine:
        yield engine


async def test_libraries_come_from_the_template_and_the_model_from_the_worker(first, forked):
    assert (await is_forked(first), await is_forked(forked)) == (False, True)
    assert await ask(forked, "IMPORTED_BY == os.getpid() == os.getpgrp()")
    assert await ask(forked, "os.getppid()") == os.getpid()
    for same in ["os.environ['OMP_NUM_THREADS']", "os.getcwd()", "sys.argv[1:]", "os.fstat(2).st_ino"]:
        assert await ask(forked, same) == await ask(first, same)


async def test_a_forked_worker_dies_with_the_server(forked):
    on_parents_death = "ctypes.CDLL(None).prctl(2, ctypes.byref(found := ctypes.c_int())) or found.value"

    assert await ask(forked, on_parents_death) == signal.SIGKILL


async def test_a_forked_workers_log_reaches_the_server(forked, caplog):
    await ask(forked, "logging.warning('hello')")

    await until(lambda: "hello" in caplog.messages)


async def test_random_generators_differ_unless_the_library_seeded_them(forked, tmp_path):
    async with engine_in(tmp_path / "other") as other:
        assert await is_forked(other)
        draws = "[[draw() for draw in each] for each in (library.UNSEEDED, library.SEEDED)]"
        (unseeded, seeded), (other_unseeded, other_seeded) = await ask(forked, draws), await ask(other, draws)

    assert not set(unseeded) & set(other_unseeded)
    assert seeded == other_seeded


async def test_a_variable_that_the_model_sets_reaches_the_library(forked, tmp_path):
    async with engine_in(tmp_path / "red", "os.environ['COLOUR'] = 'red'") as engine:
        assert await ask(engine, "library.COLOUR") == "red"


async def test_a_module_on_the_models_path_hides_the_library_of_that_name(forked, tmp_path):
    (tmp_path / "library.py").write_text("VERSION = 'own'")
    async with engine_in(tmp_path / "own", f"sys.path.insert(0, '{tmp_path}')") as engine:
        assert await ask(engine, "library.VERSION") == "own"


async def test_a_model_that_fails_only_when_forked_is_started_afresh(forked, tmp_path):
    async with engine_in(tmp_path / "fussy", "assert 'library' not in sys.modules") as engine:
        assert not await is_forked(engine)


async def test_how_a_forked_worker_ended_is_told_and_its_replacement_is_forked(forked, tmp_path):
    async with engine_in(tmp_path / "dies") as engine:
        for ending, told in [("os._exit(7)", "code 7"), ("os.kill(os.getpid(), 15)", "signal 15")]:
            assert await is_forked(engine)
            with pytest.raises(unbatch.UnbatchError, match=told):
                await ask(engine, ending)


async def test_an_upgraded_library_is_seen_and_no_template_outlives_its_workers(forked, folder, tmp_path):
    write_library(folder, f"{LIBRARY}\nVERSION = 2")
    async with engine_in(tmp_path / "later") as later:
        assert (await ask(forked, "library.VERSION"), await ask(later, "library.VERSION")) == (1, 2)
        assert await is_forked(later)
        template_pid = await ask(later, "library.IMPORTED_BY")

    assert not psutil.pid_exists(template_pid)


async def test_a_file_that_a_library_reads_is_watched_and_read_again(first, folder, tmp_path):
    async with engine_in(tmp_path / "earlier") as earlier:
        (model,) = earlier._repository.models.values()
        assert not model.workers.version.has_changed_on_disk()
        (folder / "weights").write_text("new")
        assert model.workers.version.has_changed_on_disk()

        async with engine_in(tmp_path / "later") as later:
            assert await ask(later, "library.WEIGHTS") == "new"


async def test_a_template_that_hangs_harms_nobody(first, tmp_path, monkeypatch):
    async with engine_in(tmp_path / "earlier") as earlier:
        assert await is_forked(earlier)
        os.kill(await ask(earlier, "library.IMPORTED_BY"), signal.SIGSTOP)
        monkeypatch.setattr(template, "_FORK_PATIENCE_S", 0.1)
        async with engine_in(tmp_path / "later") as later:
            assert await ask(later, "1 + 1") == await ask(earlier, "1 + 1") == 2
