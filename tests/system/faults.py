"""A server for the models that misbehave, and what those models saw."""

import contextlib
import json
from pathlib import Path

import psutil

from tests.support.serving import ServerProcess, tensor, wait_until
from tests.support.wire import Wire, body_of, data_of, post
from tests.system.models import FINE, GREEDY, HOLD, ROWS_THAT_FIT_IN_MEMORY

MODELS = Path(__file__).with_name("models.py")
ONLY_FULL_BATCHES = ("--batch-timeout-micros", 60_000_000, "--max-batch-size")
ASKS_FOR_32_MIB = json.dumps(
    {"inputs": [tensor("x", "FP32", [8], [0] * 8)], "parameters": {"binary_data_output": True}}
).encode()


class FaultyServer(ServerProcess):
    def __init__(self, folder, *flags, target=f"{MODELS}:Faulty", **options):
        super().__init__(target, "--init", f"folder={folder}", *flags, **options)
        self.folder = folder
        self._model_name = target.rpartition(":")[2].lower()
        self._wires = []
        self.forget_batches()

    def __exit__(self, *_):
        self.hang_up()
        super().__exit__()

    def hang_up(self):
        while self._wires:
            self._wires.pop().close()

    @property
    def batches(self):
        """The ids in each batch that has started."""
        return [list(map(int, line.split())) for line in (self.folder / "batches").read_text().splitlines()]

    def forget_batches(self):
        (self.folder / "batches").write_text("")

    @property
    def loaded_pids(self):
        """Every worker that has loaded the model, or tried to."""
        return list(map(int, (self.folder / "loads").read_text().split()))

    @property
    def is_ready(self):
        return self.http.get("/v2/health/ready").status_code == 200

    def start_call(self, rows, **headers):
        self._wires.append(Wire(self.port))
        return self._wires[-1].send(post(f"/v2/models/{self._model_name}/infer", body_of(rows), headers))

    def start_calls(self, orders):
        """A request for each order, with its position for an id. All have been read when this returns."""
        calls = [
            self.start_call([[id, order]], **{"x-request-id": f"caller-{id}"})
            for id, order in enumerate(orders)
        ]
        with Wire(self.port) as last:  # connections are accepted and read in order
            last.send(post("/nowhere", b"")).reply()
        return calls

    def call_together(self, orders):
        return [call.reply() for call in self.start_calls(orders)]

    @contextlib.contextmanager
    def holding(self):
        """Keeps the model spinning on a request, whose connection it yields."""
        (self.folder / "hold").touch()
        try:
            call = self.start_call([[99, HOLD]])
            wait_until(lambda: [99] in self.batches)
            yield call
        finally:
            (self.folder / "hold").unlink()


def right_answer(id, order=FINE):
    return [2 * id + 1, 2 * order + 1]


def assert_only_the_guilty_fail(orders, replies, status=500):
    for id, (order, reply) in enumerate(zip(orders, replies, strict=True)):
        if order == FINE:
            assert data_of(reply) == right_answer(id)
        else:
            assert reply.status_code == status, reply.text


def assert_memory_limit_is_learned(server):
    for id, reply in enumerate(server.call_together([GREEDY] * 16)):
        assert data_of(reply) == right_answer(id, GREEDY)
    assert len(server.batches[0]) == 16

    server.forget_batches()
    assert_only_the_guilty_fail([FINE] * 16, server.call_together([FINE] * 16))
    assert set(map(len, server.batches)) == {ROWS_THAT_FIT_IN_MEMORY}


def one_among(count, order, position):
    return [order if at == position else FINE for at in range(count)]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
