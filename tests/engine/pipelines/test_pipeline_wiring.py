"""What a pipeline takes and gives, and what is refused at load. No worker is started."""

import pickle

import pytest

import unbatch
from unbatch.engine.plans.plan import ModelTable, Plan
from unbatch.models.pipeline import with_steps
from unbatch.models.targets import load_target
from unbatch.workers.messages import Description


def step(name, inputs, outputs, call=lambda **inputs: None, **options):
    return unbatch.model(name=name, inputs=inputs, outputs=outputs, **options)(call)


def specs(tensors):
    return {name: str(spec) for name, spec in tensors.items()}


A = step("a", {"x": "int64"}, {"y": "int64"})
B = step("b", {"y": "int64"}, {"z": "int64"}, timeout_micros=90_000_000)


def test_an_input_comes_from_the_latest_step_that_gives_it_or_else_from_the_request():
    again = step("again", {"x": "int64"}, {"y": "int64"})
    last = step("last", {"y": "int64", "x": "int64"}, {"z": "str"})
    signature = unbatch.pipeline(A, again, last).signature

    assert signature.steps[2].sources == {"y": 1, "x": -1}
    assert (specs(signature.inputs), specs(signature.outputs)) == ({"x": "int64"}, {"z": "str"})
    assert list(unbatch.pipeline(A, B, outputs=["z", "y"]).signature.outputs) == ["z", "y"]


def test_a_dimension_keeps_its_meaning_through_steps_that_name_it_differently():
    first = step("first", {"x": "int8[n]"}, {"same": "int8[n]", "found": "int8[m]"})
    second = step(
        "second", {"same": "int8[m]", "found": "int8[n]", "mask": "bool[m]"}, {"p": "int8[m]", "q": "int8[n]"}
    )
    signature = unbatch.pipeline(first, second).signature

    assert specs(signature.inputs) == {"x": "int8[n]", "mask": "bool[n]"}
    assert specs(signature.reply_outputs) == {"p": "int8[n]", "q": "int8[m]", "q_lengths": "int64"}


def test_a_size_that_a_later_step_needs_is_asked_of_the_request():
    first = step("first", {"x": "int8[n]"}, {"y": "int8[n]"})
    signature = unbatch.pipeline(first, step("second", {"y": "int8[3]"}, {"z": "int8"})).signature

    assert specs(signature.inputs) == {"x": "int8[3]"}


def test_the_example_and_the_optional_inputs_come_from_the_steps():
    first = step("first", {"x": "int64"}, {"y": "int64"}, example={"x": 7})
    second = step("second", {"y": "int64", "bias": "int64"}, {"z": "int64"}, defaults={"bias": 2})
    signature = unbatch.pipeline(first, second).signature

    assert {name: value.tolist() for name, value in signature.example.items()} == {"x": [7], "bias": [2]}
    assert list(signature.defaults) == ["bias"]


@pytest.mark.parametrize(
    "first, second, message",
    [
        ("int64", "float32", "Step 'second' takes 'y' as float32, but step 'first' gives it as int64"),
        ("int8[3]", "int8[4]", r"as int8\[4\], but step 'first' gives it as int8\[3\]"),
        ("int8[3]", "int8[n,m]", r"as int8\[n,m\], but"),
        ("int8[3,4]", "int8[n,n]", r"where n is 3"),
    ],
)
def test_a_mismatch_between_steps_is_refused(first, second, message):
    with pytest.raises(unbatch.LoadError, match=message):
        unbatch.pipeline(
            step("first", {"x": "int8"}, {"y": first}), step("second", {"y": second}, {"z": "int8"})
        )


@pytest.mark.parametrize(
    "steps, options, message",
    [
        ([], {}, "at least one step"),
        ([A, len], {}, "is not a model"),
        ([unbatch.pipeline(A), B], {}, "List its steps instead"),
        ([A, B], {"outputs": ["w"]}, "outputs lists 'w', but the steps give y, z"),
        ([A, B], {"name": "a"}, "Two models are named 'a'"),
        ([A, B], {"workers": 2}, "Give the others to its steps"),
        ([A, step("a", {"y": "int64"}, {"z": "int64"})], {}, "Two models are named 'a'"),
        ([A, step("c", {"why": "int64"}, {"z": "int64"})], {}, "takes 'why', which no earlier step gives"),
        ([A, step("c", {"y": "int64", "x": "str"}, {"z": "int64"})], {}, "an earlier step takes it as int64"),
        (
            [
                step("c", {"x": "int64"}, {"y": "int64"}, lambda x, *, k=1: x),
                step("d", {"y": "int64"}, {"z": "int64"}, lambda y, *, k="one": y),
            ],
            {},
            "parameter 'k' two types",
        ),
    ],
)
def test_other_mistakes_are_refused(steps, options, message):
    with pytest.raises(unbatch.LoadError, match=message):
        unbatch.pipeline(*steps, **options)


def recipes(plan):
    def describe(target):
        models = (
            with_steps([pickle.loads(target)]) if isinstance(target, bytes) else load_target(target, None, "")
        )
        return [Description.of(model) for model in models]

    found = {target: describe(target) for target in plan.all_targets}
    return {recipe.signature.name: recipe for recipe in plan.resolve(found)}


def served(plan):
    return {name: recipe.is_served for name, recipe in recipes(plan).items()}


def test_a_step_is_loaded_once_and_is_served_only_if_it_is_named():
    plan = Plan.from_python([unbatch.pipeline(A, B, name="p"), unbatch.pipeline(A, name="q"), B], None, {})

    assert served(plan) == {"p": True, "q": True, "b": True, "a": False}
    with pytest.raises(unbatch.LoadError, match="Two models are named 'a'"):
        Plan.from_python([unbatch.pipeline(A, B), step("a", {"x": "int64"}, {"y": "int64"})], None, {})


@pytest.fixture
def app(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", [])
    source = """
import unbatch
a = unbatch.model(name="a", inputs={"x": "int64"}, outputs={"y": "int64"})(lambda x: x)
b = unbatch.model(name="b", inputs={"y": "int64"}, outputs={"z": "int64"})(lambda y: y)
p = unbatch.pipeline(a, b, name="p")
"""
    for name in ("pipeline_app", "pipeline_twin"):
        (tmp_path / f"{name}.py").write_text(source)
    return str(tmp_path / "pipeline_app.py")


def test_targets_name_a_pipeline_with_or_without_its_steps(app):
    assert served(Plan([app])) == {"a": True, "b": True, "p": True}
    assert served(Plan([f"{app}:p", f"{app}:b"])) == {"p": True, "b": True, "a": False}
    assert served(Plan(tables={"other": ModelTable(app)})) == {"other": True, "a": False, "b": False}
    with pytest.raises(unbatch.LoadError, match="Two models are named 'b'"):
        served(Plan([f"{app}:p", f"{app.replace('pipeline_app', 'pipeline_twin')}:b"]))


def test_each_step_has_its_own_table(app):
    tables = {"b": ModelTable(settings={"workers": 3, "timeout_micros": 10**8})}
    found = recipes(Plan([f"{app}:p"], settings={"workers": 2}, tables=tables))

    assert (found["a"].settings.workers, found["b"].settings.workers) == (2, 3)
    assert found["p"].settings.timeout_micros == 10**8
    with pytest.raises(unbatch.LoadError, match=r"\[models.p\]: a pipeline has no setting 'workers'"):
        recipes(Plan([app], tables={"p": ModelTable(settings={"workers": 3})}))


def test_a_tables_target_takes_a_steps_place(app):
    twin = f"{app.replace('pipeline_app', 'pipeline_twin')}:b"
    found = recipes(Plan([f"{app}:p"], tables={"b": ModelTable(twin)}))

    assert (found["a"].target, found["b"].target) == (f"{app}:p", twin)


def named(*names):
    return Plan.from_python([step(name, {"x": "int8"}, {"y": "int8"}) for name in names], None, {})


@pytest.mark.parametrize("ending", ["ready", "config", "stats", "example", "metadata", "versions/1"])
def test_two_names_that_share_a_route_are_refused(ending):
    with pytest.raises(unbatch.LoadError, match=f"'org/a' and 'org/a/{ending}' can't be served together"):
        recipes(named(f"org/a/{ending}", "org/a"))


def test_other_names_below_a_model_are_fine():
    assert len(recipes(named("a", "a/large", "a/readymade", "b/ready"))) == 4
