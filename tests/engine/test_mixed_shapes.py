"""Requests whose rows differ in shape, over :predict, the SDK and Engine."""

import asyncio
import random
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import unbatch
from tests.client.gateway import Gateway
from tests.support.serving import http_client
from tests.support.simulation import Simulation
from unbatch.engine.mixed_shapes import AnyShapes
from unbatch.engine.stats import Stats
from unbatch.models.mixed_request import make_mixed_request
from unbatch_client import Client
from unbatch_client.errors import DeadlineExceeded, InvalidArgument, TooLarge

MODELS = str(Path(__file__).with_name("mixed_models.py"))
KINDS = ["padded", "ragged", "plain", "singly", "piped"]
ROWS = [[1, 2, 3], [4], [], [5, 6, 7], [8]]
PADDED = {
    "total": [6, 4, 0, 18, 8],
    "twice": [[2, 4, 6], [8, 0, 0], [0, 0, 0], [10, 12, 14], [16, 0, 0]],
    "twice_lengths": [3, 1, 0, 3, 1],
}


@pytest.fixture(scope="module")
def server():
    with unbatch.Server(MODELS, port=0) as server:
        yield server


@pytest.fixture(scope="module")
def predict(server):
    with http_client(server.url) as http:
        yield lambda model, **body: http.post(f"/v1/models/{model}:predict", json=body)


@pytest.fixture(scope="module")
def client(server):
    with Client(server.url) as client:
        yield client


def as_lists(result):
    return {name: value if isinstance(value, list) else value.tolist() for name, value in result.items()}


@pytest.mark.parametrize("model", KINDS)
def test_each_row_gets_its_own_answer(predict, client, model):
    alone = [predict(model, instances=[row]).json()["predictions"][0] for row in ROWS]
    assert predict(model, instances=ROWS).json() == {"predictions": alone}
    assert [row["total"] for row in alone] == PADDED["total"]
    assert predict(model, inputs=ROWS).json() == {"outputs": PADDED}
    assert as_lists(client.infer(model, ROWS)) == PADDED


@pytest.mark.parametrize("model", ["padded", "piped"])
def test_many_rows_of_many_lengths_keep_their_order_and_parameters(predict, model):
    draw = random.Random(0)
    rows = [[at] * draw.randrange(400) for at in range(600)]
    reply = predict(model, instances=rows, parameters={"times": 3})
    assert [row["twice"] for row in reply.json()["predictions"]] == [[3 * n for n in row] for row in rows]


def test_instances_may_each_leave_out_a_default(predict):
    rows = [
        {"words": ["a", "b"]},
        {"words": ["cd"], "weights": [[2], [3]]},
        {"words": ["e"], "weights": None},
    ]
    alone = [predict("several", instances=[row]).json()["predictions"][0] for row in rows]
    assert predict("several", instances=rows).json() == {"predictions": alone}


def test_strings_json_and_other_batch_axes_come_alike_every_way(predict, client):
    inputs = {"words": [["a", "b"], ["cd"]], "weights": [[[1, 2], [3]], [[4, 5], [6]]]}
    expected = {
        "loud": [["A", "B"], ["CD", ""]],
        "loud_lengths": [2, 1],
        "grid": [[[1, 0], [1, 0]], [[1, 1], [0, 0]]],
        "grid_lengths": [[2, 1], [1, 2]],
        "same": [[[1, 2], [3, 0]], [[4, 5], [6, 0]]],
        "same_lengths": [2, 1],
        "n": [[2], [1]],
    }

    async def embedded():
        async with unbatch.Engine(f"{MODELS}:several") as engine:
            return await engine.infer(inputs)

    assert predict("several", inputs=inputs).json() == {"outputs": expected}
    assert as_lists(client.infer("several", inputs)) == expected
    assert as_lists(asyncio.run(embedded())) == expected


def test_engine_takes_lists_of_arrays_within_one_deadline():
    async def run():
        async with unbatch.Engine(f"{MODELS}:singly") as engine:
            assert as_lists(await engine.infer({"ids": [np.array(row, int) for row in ROWS]})) == PADDED
            large = await engine.infer({"ids": [np.ones(2**19, int), np.ones(2**19 - 1, int)]})
            assert large["total"].tolist() == large["twice_lengths"].tolist() == [2**19, 2**19 - 1]
            with pytest.raises(DeadlineExceeded):
                await engine.infer({"ids": [[1, 2], [777]]}, timeout_micros=100_000)

    asyncio.run(run())


@pytest.mark.parametrize(
    ("model", "rows", "status", "message"),
    [
        ("singly", [[1], [1, 2], [3], [4, 666]], 400, "Row 3: Not that one."),
        ("singly", [[1], [2], [4, 666]], 400, "Row 2: Not that one."),
        ("plain", [[1], [1, 2], 3], 400, "Row 2: Input 'ids' has shape []"),
        ("plain", [[1], [1, 2.5]], 400, "holds 2.5"),
        ("mixing", [[1], [1, 2]], 400, "Model 'mixing' may mix its rows"),
        ("piped_mixing", [[1], [1, 2]], 400, "Model 'piped_mixing' may mix its rows"),
    ],
)
def test_errors_name_their_cause(predict, client, model, rows, status, message):
    reply = predict(model, instances=rows)
    assert (reply.status_code, message in reply.json()["error"]) == (status, True), reply.text
    with pytest.raises(InvalidArgument) as raised:
        client.infer(model, rows)
    assert message in str(raised.value)


def test_a_rows_inputs_must_agree(predict):
    reply = predict("several", instances=[{"words": ["a"]}, {"words": ["a", "b"], "weights": [[1], [2]]}])
    assert reply.json()["error"].startswith("Row 1: Input 'weights'")


def test_inputs_must_have_as_many_rows_as_each_other(predict):
    reply = predict("several", inputs={"words": [["a"], ["b", "c"]], "weights": [[[1]], [[2]]]})
    assert "'words' has 2 and 'weights' has 1" in reply.json()["error"]


def test_the_sdk_does_not_call_a_half_computed_request_unavailable(server):
    with Gateway(server.url) as gateway, Client(gateway.url, retries=0) as client:
        gateway.script = ["pass_on", "refuse"]
        with pytest.raises(DeadlineExceeded, match="Part of it was computed"):
            client.infer("plain", ROWS)


def test_limits_are_for_the_whole_request(predict, client):
    assert "max_queued_rows" in predict("padded", instances=[[1], [1, 2]] * 3001).json()["error"]
    unequal = [[1] * 20_000] + [[1]] * 500
    assert predict("singly", instances=unequal).status_code == 200
    assert predict("singly", inputs=unequal).status_code == 413
    with pytest.raises(TooLarge, match="so unequal"):
        client.infer("singly", unequal)


class Simulated:
    """A simulation's dispatcher as a served model, and the sink of one request of three shapes."""

    unbatched_reason = None

    def __init__(self, simulation, **fields):
        dispatcher, self.endings = simulation.dispatcher, []
        self.signature, self.settings, self.status = simulation.signature, simulation.settings, self
        self.submit_many, self.withdraw, self.stats = dispatcher.submit_many, dispatcher.withdraw, Stats()
        self.jobs, self.door = dispatcher.open.jobs, AnyShapes(self)
        request = make_mixed_request(self.signature, {"x": [[1], [1, 2], [1, 2, 3]]}, None)
        self.door.submit_many([replace(request, id=-1, arrived_at=simulation.now, **fields)], self)

    def started_at(self, id):
        return self.jobs[id].started_at if id in self.jobs else 0

    def on_outputs(self, outputs, index, timings):
        self.endings.append(200)

    def on_error(self, id, error, timing):
        self.endings.append(error.status)


def test_a_hang_up_withdraws_every_shape():
    simulation = Simulation(10)
    model = Simulated(simulation)
    simulation.run(0.005)
    model.door.withdraw(-1)
    simulation.run(1)
    assert (model.endings, len(simulation.batches), model.stats.hang_ups) == ([], 1, 1)


def test_nothing_is_computed_if_the_queue_has_room_for_only_some_shapes():
    simulation = Simulation(10, max_queued_rows=3)
    simulation.send("other", rows=2, length=9)
    model = Simulated(simulation)
    simulation.run(1)
    assert (model.endings, len(simulation.batches)) == ([503], 1)


def test_a_request_that_is_given_up_part_way_gets_a_504():
    simulation = Simulation(10)
    model = Simulated(simulation)
    simulation.run(0.005)
    *_, waiting = model.jobs
    simulation.dispatcher.open.fail(waiting, unbatch.Unavailable("Busy."))
    simulation.run(1)
    assert (model.endings, len(simulation.batches)) == ([504], 1)
