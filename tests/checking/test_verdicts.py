from pathlib import Path

import numpy as np
import pytest

import unbatch
from unbatch.checking.differences import Gauge
from unbatch.checking.independence import Finding, IndependenceCheck
from unbatch.checking.trials import Trials
from unbatch.core.rows import allowed_size
from unbatch.engine.plan import Plan
from unbatch.engine.repository import Repository
from unbatch.models.definition import definition_of
from unbatch.models.samples import made_up_neighbours, sample_example, single_rows
from unbatch.models.settings import ModelSettings
from unbatch.models.validation import example_request
from unbatch_client.wire.datatypes import DATATYPES

CASES = {
    Finding.INDEPENDENT: {
        "floats": [
            "matrix product",
            "half precision inside",
            "bfloat16 inside, and deep",
            "looks up after a tie",
            "zero but for rounding",
            "NaN of its own",
            "writes to its input",
            "refuses some neighbours",
        ],
        "labels": ["argmax", "a tie in every row", "a tie that position decides"],
        "padded": ["masked mean"],
        "ragged": ["elementwise"],
        "texts": ["upper case"],
    },
    Finding.DEPENDENT: {
        "floats": [
            "subtracts the mean",
            "standardises",
            "scales by the maximum",
            "divides by the size",
            "leaks a little",
            "leaks under a little noise",
            "leaks, and refuses some",
            "reverses the rows",
        ],
        "labels": ["above the mean", "batch size", "position"],
        "padded": ["unmasked mean", "last position", "unmasked, of limited length"],
        "ragged": ["sums across rows", "smooths across rows"],
        "texts": ["pads to the longest", "sorts and forgets"],
    },
    Finding.RANDOM: {"floats": ["noise", "dropout"], "texts": ["samples"]},
    Finding.UNCHECKED: {"floats": ["refuses everything", "refuses batches"]},
}


class WatchedTrials(Trials):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.batches = []

    async def run(self, requests):
        self.batches.append(requests)
        return await super().run(requests)


@pytest.fixture(scope="module")
async def check():
    repository = Repository()
    await repository.load(Plan([str(Path(__file__).with_name("behaviours.py"))]))

    async def check(name, behaviour, **settings):
        model = repository.find(name)
        signature = model.signature
        trials = WatchedTrials(model.workers._idle[0], signature, ModelSettings(**settings))
        example = example_request(signature, {**signature.example, "behaviour": behaviour})
        verdict = await IndependenceCheck(trials).run([example])
        return verdict.finding, trials.batches

    yield check
    await repository.stop()


@pytest.mark.parametrize(
    ("name", "behaviour", "expected"),
    [(name, each, finding) for finding in CASES for name in CASES[finding] for each in CASES[finding][name]],
)
async def test_finding(check, name, behaviour, expected):
    finding, _ = await check(name, behaviour)

    assert finding is expected


@pytest.mark.parametrize(("name", "behaviour"), [("labels", "coin flip"), ("floats", "counts its calls")])
async def test_a_model_with_two_outcomes_is_never_called_dependent(check, name, behaviour):
    findings = {(await check(name, behaviour))[0] for _ in range(50)}

    assert Finding.RANDOM in findings
    assert Finding.DEPENDENT not in findings


@pytest.mark.parametrize(
    ("name", "behaviour", "most"), [("floats", "matrix product", 6), ("padded", "masked mean", 9)]
)
async def test_a_good_model_runs_few_batches(check, name, behaviour, most):
    _, batches = await check(name, behaviour)

    assert len(batches) <= most


@pytest.mark.parametrize(
    "limits",
    [
        {"max_batch_size": 2},
        {"max_batch_elements": 16},
        {"allowed_batch_sizes": [3], "max_batch_elements": 27},
    ],
)
@pytest.mark.parametrize(("name", "behaviour"), [("padded", "unmasked mean"), ("ragged", "sums across rows")])
async def test_a_leak_is_found_within_the_limits_of_a_batch(check, name, behaviour, limits):
    finding, batches = await check(name, behaviour, **limits)

    assert finding is Finding.DEPENDENT
    settings = ModelSettings(**limits)
    for batch in batches:
        rows = allowed_size(len(batch), settings.allowed_batch_sizes)
        lengths = [row.layout.length for row in batch] + [batch[0].layout.length] * (rows - len(batch))
        elements = sum(lengths) if name == "ragged" else rows * max(lengths)
        assert len(batch) <= settings.max_rows
        assert elements <= (settings.max_batch_elements or elements)


@pytest.mark.parametrize(("type_name", "ulp"), [("float16", 2**-10), ("bfloat16", 2**-7)])
def test_the_last_bit_of_a_narrow_float_is_negligible(type_name, ulp):
    one, above = ({"y": np.array([value], DATATYPES[type_name].dtype)} for value in (1, 1 + ulp))
    gauge = Gauge("y", DATATYPES[type_name], [one])

    assert 0 < gauge.difference(one, above) <= gauge.negligible


def extremes(datatype):
    if datatype.is_string:
        return ["", "text"]
    if datatype.is_float:
        return [0, np.nan, np.inf, -65504 if datatype.name == "float16" else -3e38]
    return (
        [0, 1]
        if datatype.name == "bool"
        else [0, 1, *(getattr(np.iinfo(datatype.dtype), end) for end in ("min", "max"))]
    )


@pytest.mark.parametrize("dims", ["", "[3]", "[2,batch,n]"])
@pytest.mark.parametrize("type_name", DATATYPES)
def test_any_example_gets_a_neighbour_that_differs(type_name, dims):
    spec = type_name + dims

    @unbatch.model(inputs={"x": spec}, outputs={"y": spec})
    def identity(x, *, optional: int | None = None):
        return x

    signature, datatype = definition_of(identity).signature, DATATYPES[type_name]
    for value in extremes(datatype):
        example = np.full(sample_example(signature)["x"].shape, value, datatype.dtype)
        (row,) = single_rows(signature, example_request(signature, {"x": example}))
        neighbours = list(made_up_neighbours(signature, row))

        assert {neighbour.layout.key for neighbour in neighbours} == {row.layout.key}
        assert any((neighbour.inputs["x"] != row.inputs["x"]).any() for neighbour in neighbours)
