"""Streaming models in a real worker: the ways to write one, `Engine.stream`, and the independence check."""

import asyncio
import contextlib
import os

import numpy as np
import pytest

import unbatch
from tests.support.docs_examples import run_examples
from tests.support.serving import until
from unbatch.checking.independence import Finding, IndependenceCheck
from unbatch.checking.trials import Trials
from unbatch.models.errors import LoadError
from unbatch.models.validation import make_request


@unbatch.model(
    inputs={"x": "float32[n]"},
    outputs={"y": "float32[n]", "pair": "int64[2,batch]"},
    example={"x": [1, 2]},
)
class Grow:
    """Adds to its input in place. `flaw` is a way to get that wrong."""

    async def start(self, x, *, steps: int = 5, gain: float = 1, flaw: str = ""):
        self.age = 0
        return {"x": x, "age": 0, "steps": steps, "gain": gain, "flaw": flaw}

    async def step(self, states):
        first, self.age = states[0], self.age + 1
        if first["flaw"] == "crash" and first["age"]:
            os._exit(1)
        for state in states:
            state["age"] = self.age if state["flaw"] == "shared age" else state["age"] + 1
            state["x"] += state["age"] * (first if state["flaw"] == "first gain" else state)["gain"]
        outputs = [{"y": state["x"], "pair": [state["age"], state["steps"]]} for state in states]
        next_states = [state if state["age"] < state["steps"] else None for state in states]
        if first["flaw"] == "swapped":
            next_states.reverse()
        return {"lone": outputs, "short": (outputs, [])}.get(first["flaw"], (outputs, next_states))


@pytest.fixture(scope="module")
async def grow():
    async with unbatch.Engine(Grow) as engine:
        yield engine


async def collect(engine, inputs, **parameters):
    return [chunk async for chunk in engine.stream(inputs, parameters=parameters)]


async def test_streams_of_different_sizes_share_steps(grow):
    lone, batched, whole = await asyncio.gather(
        collect(grow, {"x": [1]}, steps=2),
        collect(grow, {"x": [[0, 5]]}, steps=1, gain=2),
        grow.infer({"x": [0, 1, 2]}, parameters={"steps": 2}),
    )

    assert [(chunk["y"].tolist(), chunk["pair"].tolist()) for chunk in lone] == [([2], [1, 2]), ([4], [2, 2])]
    assert [(chunk["y"].tolist(), chunk["pair"].tolist()) for chunk in batched] == [([[2, 7]], [[1], [1]])]
    assert (whole["y"].tolist(), whole["pair"].tolist()) == ([[1, 2, 3], [3, 4, 5]], [[1, 2], [2, 2]])
    assert whole.batch_size == 3


@pytest.mark.parametrize(("flaw", "words"), [("lone", "must return a pair"), ("short", "returned 0 states")])
async def test_a_step_that_returns_the_wrong_thing_is_told_so(grow, flaw, words):
    with pytest.raises(unbatch.ModelError, match=words):
        await collect(grow, {"x": [1]}, flaw=flaw)


@pytest.mark.parametrize("flaw", ["", "shared age", "first gain", "swapped"])
async def test_the_check_finds_streams_that_depend_on_each_other(grow, flaw):
    model = grow._repository.find("grow")
    row = make_request(model.signature, {"x": [[1, 2]]}, {"flaw": flaw})
    check = IndependenceCheck(Trials(model.workers.borrow, model.signature, model.settings))

    verdict = await check.on_made_up_rows([row])

    assert verdict.finding is (Finding.DEPENDENT if flaw else Finding.INDEPENDENT)


async def test_an_unread_stream_is_paused_and_a_closed_one_is_dropped(grow):
    stats = grow._repository.find("grow").stats
    before = stats.batch_rows.total
    async with contextlib.aclosing(grow.stream({"x": [0]}, parameters={"steps": 10**6})) as chunks:
        await anext(chunks)
        await grow.infer({"x": [0]}, parameters={"steps": 100})
        assert stats.batch_rows.total - before < 100 + 20
        assert [(await anext(chunks))["pair"][0] for _ in range(50)] == list(range(2, 52))

    assert stats.hang_ups == 1


async def test_a_crash_ends_the_stream_in_an_error_and_the_next_is_served(grow):
    chunks = grow.stream({"x": [0]}, parameters={"flaw": "crash"})
    await anext(chunks)
    with pytest.raises(unbatch.ModelError, match="exited with code 1"):
        await anext(chunks)

    assert len(await collect(grow, {"x": [0]})) == 5


async def test_a_reload_lets_a_stream_finish_on_the_old_model(grow):
    repository, chunks = grow._repository, grow.stream({"x": [0]}, parameters={"steps": 100})
    old = repository.find("grow")
    await anext(chunks)
    reloading = repository.reload()
    await until(lambda: repository.find("grow") is not old)

    assert len(await collect(grow, {"x": [0]})) == 5
    assert [chunk["pair"][0] async for chunk in chunks] == list(range(2, 101))
    await reloading


async def test_leaks_that_only_real_rows_show_are_found_later(grow, monkeypatch):
    """It comes after the others that use this engine, as it ends batching."""
    monkeypatch.setattr("unbatch.checking.stream_watch._STEPS_BETWEEN_CHECKS", 20)
    model = grow._repository.find("grow")
    random = np.random.default_rng(0)
    async with asyncio.timeout(60):
        while not model.status.is_dependent:
            await collect(grow, {"x": random.random(2)}, flaw="shared age")

    together = await asyncio.gather(*(collect(grow, {"x": [0]}, flaw="shared age") for _ in range(3)))
    assert [[chunk["y"][0] for chunk in chunks] for chunks in together] == [[1, 3, 6, 10, 15]] * 3


async def test_a_generator_fails_alone_serves_as_a_step_and_cannot_keep_its_engine_open():
    @unbatch.model(inputs={"text": "str"}, outputs={"letters": "str"}, per_row=True)
    def spell(text):
        for letter in text:
            yield letter.upper() if letter != "?" else 1 / 0

    @unbatch.model(inputs={"letters": "str"}, outputs={"count": "int64"}, per_row=True)
    def count(letters):
        return letters.count("A")

    async with unbatch.Engine(spell) as engine, unbatch.Engine(unbatch.pipeline(spell, count)) as both:
        good, bad = await asyncio.gather(
            collect(engine, {"text": "abc"}), collect(engine, {"text": "a?"}), return_exceptions=True
        )
        assert (await both.infer({"text": ["banana", ""]}))["count"].tolist() == [3, 0]
        with pytest.raises(unbatch.InvalidArgument, match="doesn't stream"):
            await collect(both, {"text": "a"})
        await anext(abandoned := engine.stream({"text": "a" * 1000}))

    assert [chunk["letters"] for chunk in good] == ["A", "B", "C"]
    assert "ZeroDivisionError" in str(bad)
    with pytest.raises(unbatch.DeadlineExceeded, match="engine closed"):
        [chunk async for chunk in abandoned]


class Steps:
    def start(self, x): ...

    def step(self, states): ...


class Flagged(Steps):
    def start(self, x, *, stream: bool = True): ...


class OnlyStart:
    def start(self, x): ...


def generator(x):
    yield x


@pytest.mark.parametrize(
    ("code", "options", "words"),
    [
        (generator, {}, "add per_row=True"),
        (Steps, {"per_row": True}, "remove per_row"),
        (Steps, {"pad": {"x": 0}}, "remove pad"),
        (Flagged, {}, "'stream' belongs to the protocol"),
        (OnlyStart, {}, "or start and step"),
    ],
)
def test_a_mistaken_definition_is_refused(code, options, words):
    with pytest.raises(LoadError, match=words):
        unbatch.model(inputs={"x": "int8[n]"}, outputs={"y": "int8"}, **options)(code)


def test_the_nearer_of_step_and_call_decides_whether_a_class_streams():
    class Called(Steps):
        def __call__(self, x): ...

    class Stepped(Called):
        def step(self, states): ...

    declare = unbatch.model(inputs={"x": "int8"}, outputs={"y": "int8"})
    assert [declare(code).__unbatch_model__.signature.streams for code in (Called, Stepped)] == [False, True]


def test_the_examples_in_the_docs_run():
    assert "shout" in run_examples("docs/streams.md")
