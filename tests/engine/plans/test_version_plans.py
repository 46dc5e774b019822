"""From a config file and folders to versions and their shares, with no worker."""

import argparse
from collections import Counter
from pathlib import Path

import pytest

import unbatch
from unbatch.cli.config import read_config
from unbatch.engine.plans.folders import with_a_table_for_each_version
from unbatch.engine.plans.versions import Spread
from unbatch.models.targets import load_target
from unbatch.workers.messages import Description

SOURCE = """
import unbatch

@unbatch.model(inputs={"x": "int64"}, outputs={"y": "int64"})
class Shift:
    def __init__(self, *, by: int = 0, scale: int = 1): ...
    def __call__(self, x): ...

chain = unbatch.pipeline(Shift, name="chain")
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [])
    Path("shifts.py").write_text(SOURCE)


def plan_of(*targets, toml="", files=""):
    for file in map(Path, files.split()):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    (config := Path("u.toml")).write_text(toml)
    return with_a_table_for_each_version(
        read_config(argparse.Namespace(targets=targets, config=config, init=[]))[0]
    )


def recipes_of(*targets, toml):
    plan = plan_of(*targets, toml=toml)
    plan.traffic()
    found = {each: list(map(Description.of, load_target(each, None, ""))) for each in plan.all_targets}
    return {recipe.signature.address: recipe for recipe in plan.resolve(found)}


FILES = "r/a/1/model.py r/a/1/model.onnx r/a/007/model.onnx r/b/2/model.onnx"
FILES += " r/a/config.pbtxt r/a/8.tmp/model.py r/.git/1/x"  # none of which is a model
A1, A7, B2 = (
    {"a/versions/1": "r/a/1/model.py"},
    {"a/versions/7": "r/a/007/model.onnx"},
    {"b/versions/2": "r/b/2/model.onnx"},
)


@pytest.mark.parametrize(
    ("targets", "toml", "expected"),
    [
        (["r"], "", A1 | A7 | B2),
        (["r/a/"], "", A1 | A7),
        (["r/a/1", "r/b/2/model.onnx"], "", A1 | B2),
        ([], '[models.c]\ntarget = "r/b"', {"c/versions/2": "r/b/2/model.onnx"}),
        ([], '[models.c.versions.5]\ntarget = "r/a/1"', {"c/versions/5": "r/a/1/model.py"}),
        (["r"], '[models.a]\ntarget = "shifts.py"', {"a": "shifts.py"} | B2),
        (["r"], '[models.a.versions.1]\ntarget = "shifts.py"', {"a/versions/1": "shifts.py"} | A7 | B2),
        (["x/model.onnx", "y/model.onnx"], "", {"x": "x/model.onnx", "y": "y/model.onnx"}),
        (["x/model.onnx", "r/a/1/model.py"], "", {}),
    ],
)
def test_folders_give_names_and_versions(targets, toml, expected):
    tables = plan_of(*targets, toml=toml, files=FILES).tables

    assert {address: table.target for address, table in tables.items()} == expected


@pytest.mark.parametrize(
    ("shares", "expected"),
    [
        ((None, None, None), {10: 1}),
        ((None, None, 0), {9: 1}),
        ((9, 1, None), {2: 0.9, 9: 0.1}),
        ((0.75, 0, 0.25), {2: 0.75, 10: 0.25}),
    ],
)
def test_traffic_goes_to_the_highest_version_or_by_share(shares, expected):
    toml = "".join(
        f"[models.m.versions.{version}]\n" + ("" if share is None else f"share = {share}\n")
        for version, share in zip((2, 9, 10), shares, strict=True)
    )

    assert plan_of(toml=toml).traffic() == {
        "m": {f"m/versions/{at}": share for at, share in expected.items()}
    }


def test_even_a_short_run_and_each_of_two_callers_in_turn_follow_the_shares():
    spread = Spread({"old": 0.9, "new": 0.1})
    picks = [spread.pick(["old", "new"]) for _ in range(200)]

    assert [Counter(run)["new"] for run in (picks[:100], picks[::2], picks[1::2])] == pytest.approx(
        [10] * 3, abs=2
    )
    assert spread.pick(["new"]) == "new"


@pytest.mark.parametrize(("targets", "line"), [([], 'target = "shifts.py:Shift"'), (["shifts.py:Shift"], "")])
def test_versions_inherit_from_their_model(targets, line):
    toml = f"""
        [models.shift]
        {line}
        init = {{ by = 1, scale = 2 }}
        workers = 2
        versions.1 = {{}}
        versions.2 = {{ init = {{ by = 5 }}, workers = 3 }}
    """

    assert {
        address: (each.init, each.settings.workers)
        for address, each in recipes_of(*targets, toml=toml).items()
    } == {
        "shift/versions/1": ({"by": 1, "scale": 2}, 2),
        "shift/versions/2": ({"by": 5, "scale": 2}, 3),
    }


def test_each_version_of_a_pipeline_has_its_own_steps():
    toml = """
        models.shift.workers = 2
        [models.chain]
        target = "shifts.py:chain"
        versions = { 1.init.by = 1, 2.init.by = 2 }
    """
    steps = {address: each for address, each in recipes_of(toml=toml).items() if not each.is_served}

    assert {address: (each.init, each.settings.workers) for address, each in steps.items()} == {
        "chain/shift/versions/1": ({"by": 1}, 2),
        "chain/shift/versions/2": ({"by": 2}, 2),
    }


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("[models.shift.versions.v1]", r"versions.v1\]: a version is a whole number"),
        ("[models.shift.versions.1.5]", "a version is a whole number"),
        ("[models.shift.versions.1]\n[models.shift.versions.01]", "another table is for shift/versions/1"),
        ("[[models.shift.versions]]", "write each version as a table"),
        ("[models.shift.version.1]", "Did you mean versions"),
        ("models.shift.share = 1", "share belongs to a version"),
        ('models.shift.versions.1.share = "10%"', "share is '10%', but must be a number"),
        ("models.shift.versions.1.share = nan", "share is nan"),
        ("models.shift.versions.1.share = 0", "Every version of model 'shift' has share = 0"),
        ("models.shift.versions = { 1 = {}, 2.share = 0.1 }", "If version 1 should have the rest"),
        ("[models.other.versions.1]", r"\[models.other.versions.1\] has no target"),
        ("[models.shift.versions.1]", "is a step of 'chain', so it can't have versions"),
        ('models.other.target = "."', "holds no model. Lay it out as NAME/VERSION/model.py"),
    ],
)
def test_a_mistake_is_explained(toml, message):
    with pytest.raises(unbatch.LoadError, match=message):
        recipes_of("shifts.py", toml=toml)
