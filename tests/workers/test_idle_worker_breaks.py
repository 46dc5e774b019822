"""Only one worker runs the start-up check, so the others have passed nothing yet."""

import pytest

import unbatch
from unbatch_client.errors import ModelError

BREAK = -12345


@unbatch.model(inputs={"x": "float32"}, outputs={"y": "float32"})
class Breakable:
    is_broken = False

    def __call__(self, x):
        self.is_broken |= BREAK in x
        if self.is_broken:
            raise RuntimeError("a broken worker")
        return x + 1


async def test_a_worker_that_breaks_on_its_first_batch_is_replaced():
    async with unbatch.Engine(Breakable, workers=2) as engine:
        with pytest.raises(ModelError):
            await engine.infer({"x": [BREAK]})

        for value in range(4):
            assert (await engine.infer({"x": [value]}))["y"].tolist() == [value + 1]
