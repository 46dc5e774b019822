"""A model may treat its arrays as plain Python would: keep them, reuse them, or fork with them."""

import os
import time
from pathlib import Path

import numpy as np
import pytest

import unbatch

ROWS = {"inputs": {"x": "int64[n]"}, "outputs": {"y": "int64[k]"}, "check_independence": False}


@pytest.mark.parametrize("first_raises", [False, True])
async def test_what_a_model_keeps_of_its_inputs_stays_as_it_was(first_raises):
    kept = []

    @unbatch.model(**ROWS)
    def keeper(x):
        kept.append(np.from_dlpack(x[0, -1:]))  # an alias that NumPy doesn't know for a view, as PyTorch's is
        if x[0, 0] < 0:
            raise ValueError("negative")
        shared_maps = Path("/proc/self/maps").read_text().count("memfd:unbatch")
        return [[len(os.listdir("/proc/self/fd")), shared_maps, *np.concatenate(kept)]]

    sent = [-1 if first_raises else 1, *range(2, 30)]
    async with unbatch.Engine(keeper) as engine:
        answers = []
        for value in sent:
            try:
                answers.append((await engine.infer({"x": [value] * (100_000 if value == 9 else 3000)}))["y"])
            except unbatch.ModelError:
                assert value == -1

    assert answers[-1][2:].tolist() == sent
    assert answers[-1][:2].tolist() == answers[1][:2].tolist()


async def test_a_model_that_keeps_nothing_is_given_no_copies_even_after_it_raises():
    @unbatch.model(**ROWS)
    def reports(x):
        if x[0, 0] < 0:
            raise ValueError("negative")
        x[0, 0] = x.flags.owndata
        return [x[0, :1]]

    async with unbatch.Engine(reports) as engine:
        for _ in range(2):
            assert (await engine.infer({"x": [7]}))["y"].tolist() == [0]
            with pytest.raises(unbatch.ModelError):
                await engine.infer({"x": [-1]})


async def test_reusing_an_output_buffer_changes_no_earlier_answer():
    buffer, texts = np.zeros((64, 1), np.int64), np.empty(64, object)

    @unbatch.model(inputs={"x": "int64"}, outputs={"whole": "int64[1]", "rows": "int64[k]", "text": "str"})
    def reuses(x):
        buffer[: len(x), 0], texts[: len(x)] = x, list(map(str, x))
        return {"whole": buffer[: len(x)], "rows": list(buffer[: len(x)]), "text": texts[: len(x)]}

    async with unbatch.Engine(reuses) as engine:
        result = await engine.infer({"x": np.arange(200)})  # four batches, joined after the last

    assert result["whole"][:, 0].tolist() == result["rows"][:, 0].tolist() == list(range(200))
    assert result["text"].tolist() == list(map(str, range(200)))


@pytest.mark.parametrize("ending", ["raises", "returns"])
async def test_a_forked_child_has_its_own_inputs_and_no_way_to_reply(tmp_path, ending):
    @unbatch.model(**ROWS)
    def forks(x):
        if x[0, 0] == 1:
            if child := os.fork():
                (tmp_path / "child").write_text(str(child))
                return x
            while not (tmp_path / "go").exists():
                time.sleep(0.001)
            (tmp_path / "seen").write_text(str(x.tolist()))
            x[:] = -1
            if ending == "raises":
                raise ValueError("in the child")
            return x
        if x[0, 0] == 2:  # the child carries on while this batch is in the shared memory
            (tmp_path / "go").touch()
            _, status = os.waitpid(int((tmp_path / "child").read_text()), 0)
            return [[*x[0], os.waitstatus_to_exitcode(status)]]
        return x

    async with unbatch.Engine(forks) as engine:
        answers = [(await engine.infer({"x": [value]}))["y"].tolist() for value in (1, 2, 3)]

    assert answers == [[1], [2, 1 if ending == "raises" else 0], [3]]
    assert (tmp_path / "seen").read_text() == "[[1]]"
