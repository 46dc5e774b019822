"""Each way of shaping inputs and outputs, through a real worker. Requests sent together share a batch."""

import asyncio
from typing import Literal

import numpy as np
import pytest

import unbatch
from unbatch.workers.long_text import LONG_TEXT_CHARS


async def together(engine, *inputs):
    return await asyncio.gather(*(engine.infer(each) for each in inputs))


def values(results, name):
    return [result[name].tolist() for result in results]


async def test_only_equal_shapes_share_a_batch():
    @unbatch.model(inputs={"x": "int32[n]"}, outputs={"y": "int32[n]", "total": "int64"})
    def both(x):
        return {"y": x * 2, "total": x.sum(axis=1)}

    async with unbatch.Engine(both) as engine:
        results = await together(engine, {"x": [[1, 2]]}, {"x": [[1, 2, 3]]}, {"x": [[5, 6], [7, 8]]})

    assert values(results, "y") == [[[2, 4]], [[2, 4, 6]], [[10, 12], [14, 16]]]
    assert values(results, "total") == [[3], [6], [11, 15]]
    assert [result.batch_size for result in results] == [3, 1, 3]


async def test_any_batch_axis_with_single_large_and_empty_requests():
    @unbatch.model(
        inputs={"h": "float32[2,batch,3]"}, outputs={"out": "float32[3,2,batch]"}, max_batch_size=8
    )
    def state(h):
        return h.transpose(2, 0, 1)

    sent = [
        np.random.default_rng(0).random(shape, np.float32)
        for shape in [(2, 1, 3), (2, 5, 3), (2, 37, 3), (2, 0, 3)]
    ]
    async with unbatch.Engine(state) as engine:
        *results, single = await together(engine, *({"h": h} for h in sent), {"h": sent[0][:, 0]})

    for h, result in zip(sent, results, strict=True):
        np.testing.assert_array_equal(result["out"], h.transpose(2, 0, 1), strict=True)
    np.testing.assert_array_equal(single["out"], sent[0][:, 0].T, strict=True)
    assert max(result.batch_size for result in results) == 8


async def test_strings_and_bytes_arrive_as_lists():
    @unbatch.model(inputs={"text": "str", "blobs": "bytes[2]"}, outputs={"upper": "str", "joined": "bytes"})
    def strings(text, blobs):
        assert type(text) is type(blobs) is type(blobs[0]) is list
        return {"upper": [each.upper() for each in text], "joined": [b"".join(pair) for pair in blobs]}

    async with unbatch.Engine(strings) as engine:
        results = await together(
            engine,
            {"text": ["é", "a\0"], "blobs": [[b"\xff", b"\0"], [b"", b""]]},
            {"text": "one", "blobs": [b"a", "b"]},
        )

    assert values(results, "upper") == [["É", "A\0"], "ONE"]
    assert values(results, "joined") == [[b"\xff\0", b""], b"ab"]


async def test_very_long_texts_come_back_as_str():
    @unbatch.model(inputs={"text": "str"}, outputs={"long": "str", "parts": "str[n]"}, example={"text": "é"})
    def repeat(text):
        long = [each * (LONG_TEXT_CHARS + 1) for each in text]
        return {"long": long, "parts": [["short", each] for each in long]}

    async with unbatch.Engine(repeat, check_independence=False) as engine:
        result = await engine.infer({"text": ["é", ""]})

    long = "é" * (LONG_TEXT_CHARS + 1)
    assert result["long"].tolist() == [long, ""]
    assert result["parts"].tolist() == [["short", long], ["short", ""]]


async def test_an_output_that_varies_by_row_is_padded_only_to_its_own_longest():
    @unbatch.model(inputs={"count": "int64"}, outputs={"boxes": "int64[found,2]"}, max_batch_size=4)
    def detect(count):
        return [[[n, n]] * n for n in count.tolist()]

    async with unbatch.Engine(detect) as engine:
        results = await together(
            engine, {"count": [1, 0]}, {"count": [9]}, {"count": 2}, {"count": [0] * 4 + [1]}
        )

    assert values(results, "boxes_lengths") == [[1, 0], [9], 2, [0, 0, 0, 0, 1]]
    assert values(results, "boxes") == [
        [[[1, 1]], [[0, 0]]],
        [[[9, 9]] * 9],
        [[2, 2], [2, 2]],
        [[[0, 0]]] * 4 + [[[1, 1]]],
    ]


async def test_padding_holds_the_pad_value_and_is_trimmed_off():
    @unbatch.model(
        inputs={"ids": "int64[seq]"},
        outputs={"same": "int64[seq]", "seen": "str", "length": "int64", "kept": "int64[k]"},
        pad={"ids": -1},
        check_independence=False,
    )
    def padded(ids, lengths):
        return {
            "same": ids,
            "seen": list(map(str, ids.tolist())),
            "length": lengths,
            "kept": [r[r > 1] for r in ids],
        }

    async with unbatch.Engine(padded) as engine:
        await engine.infer({"ids": np.full((8, 8), 777)})  # stays in the shared memory
        results = await together(
            engine, {"ids": [[1], [2]]}, {"ids": [3, 4, 5]}, {"ids": np.zeros((1, 0), int)}
        )

    assert values(results, "same") == [[[1], [2]], [3, 4, 5], [[]]]
    assert values(results, "seen") == [["[1, -1, -1]", "[2, -1, -1]"], "[3, 4, 5]", ["[-1, -1, -1]"]]
    assert values(results, "length") == [[1, 1], 3, [0]]
    assert values(results, "kept") == [[[0], [2]], [3, 4, 5], [[]]]


async def test_two_padded_dimensions():
    @unbatch.model(
        inputs={"image": "uint8[h,w]"}, outputs={"turned": "uint8[w,h]", "size": "int64[2]"}, pad={"image": 0}
    )
    def turn(image, lengths):
        return {"turned": image.transpose(0, 2, 1), "size": lengths}

    async with unbatch.Engine(turn) as engine:
        results = await together(engine, {"image": [[1, 2, 3]]}, {"image": [[4], [5]]})

    assert values(results, "turned") == [[[1], [2], [3]], [[4, 5]]]
    assert values(results, "size") == [[1, 3], [2, 1]]
    assert results[0].batch_size == 2


async def test_ragged_inputs_are_joined_without_padding_and_split_again():
    @unbatch.model(
        inputs={"audio": "int32[2,t]", "gain": "int32"},
        outputs={"louder": "int32[t,2]", "samples_in_batch": "int64"},
        ragged="t",
        allowed_batch_sizes=[4],
        check_independence=False,
    )
    def amplify(audio, gain, lengths):
        return {
            "louder": (audio * np.repeat(gain, lengths)).T,
            "samples_in_batch": [audio.shape[1]] * len(lengths),
        }

    async with unbatch.Engine(amplify) as engine:
        results = await together(
            engine,
            {"audio": [[1, 2, 3], [4, 5, 6]], "gain": 10},
            {"audio": [[[1], [2]], [[3], [4]]], "gain": [2, 3]},
        )

    assert values(results, "louder") == [[[10, 40], [20, 50], [30, 60]], [[[2, 4]], [[9, 12]]]]
    assert values(results, "samples_in_batch") == [8, [8, 8]]  # five, and a filler copy of the first row


async def test_batches_are_filled_to_an_allowed_size_within_the_element_budget():
    @unbatch.model(
        inputs={"x": "int8[n]"},
        outputs={"rows": "int64"},
        allowed_batch_sizes=[2, 4, 8],
        max_batch_elements=50,
        check_independence=False,
    )
    def count(x):
        return [len(x)] * len(x)

    async with unbatch.Engine(count) as engine:
        assert (await engine.infer({"x": np.ones((3, 1), np.int8)}))["rows"].tolist() == [4] * 3
        assert (await engine.infer({"x": np.ones((5, 10), np.int8)}))["rows"].tolist() == [4, 4, 4, 4, 2]
        with pytest.raises(unbatch.TooLarge, match=r"30 elements.*max_batch_elements"):
            await engine.infer({"x": np.ones((1, 30), np.int8)})


async def test_optional_inputs_init_arguments_and_parameters():
    @unbatch.model(
        inputs={"x": "float32[2]", "bias": "float32[2]", "unit": "str"},
        outputs={"y": "float32[2]", "note": "str"},
        defaults={"bias": [10, 20], "unit": "m"},
    )
    class Scale:
        def __init__(self, xp, worker_index, *, offset: int = 0):
            self.offset, self.note = offset, f"{xp.__name__} {worker_index}"

        def __call__(self, x, bias, unit, *, scale: float = 1, sign: Literal["+", "-"] = "+"):
            y = x.astype(np.float64) * scale + bias + self.offset
            return {"y": y if sign == "+" else -y, "note": [f"{self.note} {each}" for each in unit]}

    async with unbatch.Engine(Scale, init={"offset": "100"}) as engine:
        results = await asyncio.gather(
            engine.infer({"x": [1, 2]}),
            engine.infer({"x": [1, 2], "bias": [0, 0], "unit": "km"}, parameters={"scale": 1.0}),
            engine.infer({"x": [1, 2]}, parameters={"scale": 3, "sign": "-"}),
        )

    assert values(results, "y") == [[111, 122], [101, 102], [-113, -126]]
    assert values(results, "note") == ["numpy 0 m", "numpy 0 km", "numpy 0 m"]
    assert [result.batch_size for result in results] == [2, 2, 1]
    assert results[0]["y"].dtype == np.float32


async def test_an_answer_is_not_overwritten_by_later_batches_however_large():
    @unbatch.model(inputs={"x": "float32[n]"}, outputs={"y": "float32[n]"}, max_batch_size=2)
    def in_place(x):
        x += 1
        return x

    sent = [np.full(shape, at, np.float32) for at, shape in enumerate([(1, 4), (3, 3_000_000), (1, 4)])]
    async with unbatch.Engine(in_place) as engine:
        results = [await engine.infer({"x": x}) for x in sent]

    for at, (x, result) in enumerate(zip(sent, results, strict=True)):
        assert np.all(x == at)
        np.testing.assert_array_equal(result["y"], x + 1)


WRONG_OUTPUTS = {
    "a row too few": (lambda x: x[1:], r"shape \[1, 2\], but must be \[2, 2\]"),
    "a column too few": (lambda x: x[:, :1], r"shape \[2, 1\]"),
    "a scalar": (lambda x: 1, r"shape \[\]"),
    "floats": (lambda x: x * 1.0, "has type float64"),
    "too large": (lambda x: x.astype(int) + 300, "holds 301"),
    "text": (lambda x: [["a", "b"]] * 2, "holds 'a'"),
    "nothing": (lambda x: None, "is None"),
    "another name": (lambda x: {"z": x}, r"returned \['z'\], but declares \['y'\]"),
}


async def test_a_wrong_output_is_never_delivered():
    faults = {name: fault for name, (fault, _) in WRONG_OUTPUTS.items()}

    @unbatch.model(inputs={"x": "uint8[2]"}, outputs={"y": "uint8[2]"})
    def faulty(x, *, fault: str):
        return faults[fault](x)

    async with unbatch.Engine(faulty) as engine:
        for name, (_, message) in WRONG_OUTPUTS.items():
            with pytest.raises(unbatch.ModelError, match=message):
                await engine.infer({"x": [[1, 1], [1, 1]]}, parameters={"fault": name})
