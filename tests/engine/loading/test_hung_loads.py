"""A model that hangs while it loads holds up no other's reload, and no order."""

import pytest

from tests.support.serving import until
from unbatch.engine.loading import loading_turns
from unbatch.engine.loading.repository import Repository
from unbatch.engine.plans.places import ModelTable
from unbatch.engine.plans.plan import Plan

SOURCE = """
import time, unbatch
{importing}

@unbatch.model(inputs={{"x": "int64"}}, outputs={{"y": "int64"}}, per_row=True)
class Model:
    def __init__(self):
        {starting}

    def __call__(self, x):
        return x
"""


@pytest.mark.parametrize("phase", ["importing", "starting"])
async def test_the_others_go_ahead_and_a_later_load_corrects_it(phase, tmp_path, monkeypatch):
    def write(name, **code):
        (tmp_path / f"{name}.py").write_text(SOURCE.format_map({"importing": "", "starting": "pass"} | code))

    monkeypatch.setattr(loading_turns, "_LEAST_TURN_S", 0.1)
    monkeypatch.setattr(loading_turns, "_TURN_PER_LONGEST_LOAD", 0)
    tables = {name: ModelTable(target=str(tmp_path / f"{name}.py")) for name in "ab"}
    write("a"), write("b")
    await (repository := Repository()).load(Plan(tables=tables))
    try:
        old = dict(repository.models)
        write("a", **{phase: "time.sleep(600)"}), write("b", starting="0")
        stalled = repository.reload()
        await until(lambda: repository.models["b"] is not old["b"])
        await repository.unload_model("b")

        assert (repository.models, repository.list_loading()) == ({"a": old["a"]}, ["a"])

        write("a", starting="1")
        await repository.load_model("a")

        assert stalled.cancelled()
        assert repository.models["a"] is not old["a"]
        assert (list(repository.models), repository.list_loading()) == (["a"], [])
    finally:
        await repository.stop()
