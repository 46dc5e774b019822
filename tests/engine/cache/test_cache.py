"""The response cache, around the real dispatcher on a virtual clock."""

import asyncio
from types import SimpleNamespace

import numpy as np
import pytest

import unbatch
from tests.support.simulation import MS, Simulation
from unbatch.checking.repeatability import unsteady_output
from unbatch.engine.cache.answers import key_of
from unbatch.engine.cache.response_cache import ResponseCache
from unbatch.engine.stats import Stats
from unbatch.models.definition import definition_of
from unbatch.models.validation import make_request


class Cached(Simulation):
    """Its model answers with the id of the request that it computed."""

    def __init__(self, cache_bytes=10**6, **settings):
        super().__init__(100, cache_bytes=cache_bytes, **settings)
        self.model = SimpleNamespace(
            signature=self.signature,
            settings=self.settings,
            submit_many=self.dispatcher.submit_many,
            withdraw=self.dispatcher.withdraw,
            count_refusal=None,
            is_random=False,
            status=SimpleNamespace(is_dependent=False),
        )
        self.stats, self.computed_by = Stats(), {}
        self.dispatcher = ResponseCache(self.model, [self.model], self.stats, self.clock)

    def on_outputs(self, outputs, index, timings):
        for id, start, end in index:
            (self.computed_by[id],) = set(outputs["id"][start:end].tolist())
            self._end(id, "ok")

    def ask(self, **request):
        """Whether the model was spared."""
        self.send(**request)
        id = len(self.calls)
        return self.run(1).computed_by[id] != id


def test_an_answer_is_reused_only_for_the_same_values_shape_and_parameters():
    cached = Cached()
    requests = [{}, {"value": 1}, {"mode": 1}, {"rows": 2}, {"length": 2}]

    assert [cached.ask(**request) for request in requests * 2] == [False] * 5 + [True] * 5
    assert [cached.computed_by[id] for id in range(6, 11)] == [1, 2, 3, 4, 5]
    assert (cached.stats.cache_hits, cached.stats.cache_misses, cached.calls[-1].latency_s) == (5, 5, 0)


def test_requests_that_only_look_alike_have_different_keys():
    @unbatch.model(inputs={"a": "str[n]", "b": "float32[m]"}, outputs={"y": "bool"})
    def model(a, b, *, p: float = 0.0, q: str = ""): ...

    signature = definition_of(model).signature
    requests = [
        ({"a": ["ab", "c"], "b": [0.0]}, {}),
        ({"a": ["a", "bc"], "b": [0.0]}, {}),
        ({"a": ["ab", "c"], "b": [-0.0]}, {}),
        ({"a": ["ab", "c"], "b": [0.0]}, {"p": -0.0}),
        ({"a": ["ab", "c"], "b": [0.0, 0.0]}, {}),
        ({"a": [["ab"], ["c"]], "b": [[0.0], [0.0]]}, {}),
    ]

    assert len({key_of(signature, make_request(signature, *each)) for each in requests * 2}) == len(requests)


def test_the_least_recently_used_answer_makes_room():
    cached = Cached(cache_bytes=30_000)  # for two of these
    spared = [cached.ask(value=value, length=3000) for value in (1, 2, 1, 3, 1, 2)]

    assert spared == [False, False, True, False, True, False]
    assert (
        not cached.ask(length=10_000) and not cached.ask(length=10_000) and cached.ask(value=2, length=3000)
    )
    assert 24_000 < cached.stats.cached_bytes <= 30_000
    cached.dispatcher.clear()
    assert cached.stats.cached_bytes == 0 and not cached.ask(value=2, length=3000)


@pytest.mark.parametrize(
    ("leader", "follower", "outcomes", "batches"),
    [
        ({}, {}, ["ok", "ok"], 1),
        ({"patience_ms": 50}, {}, ["hung up", "ok"], 1),
        ({}, {"patience_ms": 20}, ["ok", "hung up"], 1),
        ({}, {"timeout_ms": 20}, ["ok", "expired"], 1),
        ({"timeout_ms": 50}, {}, ["expired", "ok"], 2),
        ({"value": -1}, {"value": -1}, ["failed", "failed"], 1),
        ({"priority": 9}, {"priority": 1}, ["ok", "ok"], 2),
    ],
)
def test_twins_in_flight_are_computed_once_and_each_ends_on_its_own_terms(
    leader, follower, outcomes, batches
):
    cached = Cached()
    cached.fail_on_negative_values()
    cached.send(**leader)
    cached.run(10 * MS).send(**follower)
    cached.run(1)

    assert ([call.outcome for call in cached.calls], len(cached.batches)) == (outcomes, batches)


def test_a_computation_is_dropped_when_all_its_callers_have_left():
    cached = Cached()
    cached.send(value=1)
    cached.run(10 * MS)
    for patience_ms in (10, 20):
        cached.send(value=2, patience_ms=patience_ms)

    assert len(cached.run(1).batches) == 1


@pytest.mark.parametrize("finding", ["is_random", "is_dependent"])
def test_answers_are_forgotten_when_a_later_check_finds_fault_with_the_model(finding):
    cached = Cached()
    cached.ask()
    setattr(cached.model if finding == "is_random" else cached.model.status, finding, True)

    assert [cached.ask(), cached.ask()] == [False, finding == "is_dependent"]


@pytest.mark.parametrize("seed", range(5))
def test_every_caller_hears_once_of_an_answer_to_its_own_request_and_nothing_is_left(seed):
    cached, values = Cached(cache_bytes=4000, max_queued_rows=3), []
    cached.random.seed(seed)
    cached.fail_on_negative_values()
    choose = cached.random.choice
    for _ in range(300):
        values.append(choose(range(-1, 8)))
        cached.send(
            value=values[-1],
            timeout_ms=choose([None, 30, 150]),
            patience_ms=choose([None, 40]),
            priority=choose([0, 1]),
        )
        cached.run(choose([0, 0, 20]) * MS)
    cache = cached.run(100).dispatcher

    assert {call.outcome for call in cached.calls} == {"ok", "hung up", "expired", "refused", "failed"}
    assert all(values[id - 1] == values[source - 1] for id, source in cached.computed_by.items())
    assert not (cache._open or cache._computations or cache._by_leader or cache._followers.waiters)


class InlineTrials:
    spent_s = 0

    def __init__(self, function):
        self._function = function
        declare = unbatch.model(name="m", inputs={"x": "float32"}, outputs={"y": "float32"})
        self.signature = definition_of(declare(lambda x: x)).signature

    async def run(self, requests):
        return [{"y": np.float32(self._function(each.array(self.signature, "x")))} for each in requests]


@pytest.mark.parametrize(
    ("answer", "is_steady"),
    [
        (lambda x, seen: 2 * x, True),
        (lambda x, seen: x * (1 + 1e-6 * (len(seen) % 3)), True),
        (lambda x, seen: x * np.random.default_rng(len(seen)).integers(2), False),
        (lambda x, seen: x + len(seen), False),
        (lambda x, seen: x - min(seen), False),
    ],
    ids=["plain", "rounding", "coin", "counter", "running minimum"],
)
async def test_which_models_repeat_their_answers(answer, is_steady):
    seen = []

    assert await unsteady_output(InlineTrials(lambda x: seen.append(x) or answer(x, seen))) == (
        None if is_steady else "y"
    )


async def test_a_pipeline_of_uneven_rows_is_cached_but_not_one_with_a_random_step():
    @unbatch.model(inputs={"text": "str"}, outputs={"words": "str[n]"}, per_row=True)
    def split(text):
        return text.split()

    @unbatch.model(inputs={"text": "str"}, outputs={"pick": "float32"}, per_row=True)
    def toss(text):
        return np.random.default_rng().random()

    async with unbatch.Engine(unbatch.pipeline(split, cache_bytes=10**5)) as engine:
        first, twin = await asyncio.gather(*(engine.infer({"text": ["a b", "c"]}) for _ in range(2)))
        first["words"][...] = "spoiled"
        again = await engine.infer({"text": ["a b", "c"]})

        assert twin["words"].tolist() == again["words"].tolist() == [["a", "b"], ["c", ""]]
        assert engine._repository.loaded["split"].stats.batch_rows.total == 2
    with pytest.raises(unbatch.LoadError, match="its step 'toss' is random or has state: output 'pick'"):
        async with unbatch.Engine(unbatch.pipeline(toss, cache_bytes=10**5)):
            pass
