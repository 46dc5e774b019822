"""Streaming rows through a model."""

import contextlib
import itertools

import numpy as np
import pytest

from unbatch_client import AsyncClient, InvalidArgument, ModelError, UnbatchError, mapping


def firsts(results):
    return [result["y"][0] for result in results]


def test_rows_are_packed_and_come_back_in_order(connect, gateway):
    gateway.script = ["refuse"]  # so that a later request overtakes an earlier one

    results = connect(gateway.url).map("affine", ([n, 0] for n in range(25)), rows_per_request=10)

    assert firsts(results) == [2 * n + 1 for n in range(25)]
    assert {post["inputs"][0]["shape"][0] for post in gateway.posts} == {10, 5}


def test_rows_go_singly_to_a_model_that_depends_on_their_neighbours(client):
    assert [result["y"] for result in client.map("running_total", [1] * 5)] == [1] * 5


def test_packing_follows_what_the_server_says(connect, gateway, monkeypatch):
    monkeypatch.setattr(mapping, "ASK_AGAIN_AFTER_S", 0)
    unproven = 200, b'{"parameters": {"unbatched_reason": {"string_value": "Not yet."}}}'
    shadowed = 200, b'{"name": "affine/config"}'  # another model has the route
    # Each is in force while that many rows are read. Two of the five are still waiting when it ends.
    phases = [(unproven, 2), (None, 5), (unproven, 1), ((503, b""), 1), (shadowed, 1), ((404, b""), 3)]

    def rows():
        for gateway.config, count in phases:
            yield from [[1, 0]] * count

    results = connect(gateway.url).map("affine", rows(), rows_per_request=3, concurrency=1)

    assert firsts(results) == [3] * 13
    assert [post["inputs"][0]["shape"][0] for post in gateway.posts] == [1, 1, 3, 1, 1, 1, 1, 1, 3]


def test_an_endless_source_is_read_only_a_window_ahead(client):
    numbers = itertools.count()
    results = client.map("affine", ([n, 0] for n in numbers), rows_per_request=10, concurrency=3)

    with contextlib.closing(results):
        assert firsts(itertools.islice(results, 100)) == [2 * n + 1 for n in range(100)]
    assert next(numbers) <= 100 + 3 * 10


def test_large_rows_make_smaller_packs(connect, gateway):
    rows = [np.zeros((2, 1 << 17), np.int64)] * 3  # 2 MiB each

    assert len(list(connect(gateway.url).map("sideways", rows))) == 3
    assert sorted(post["inputs"][0]["shape"][1] for post in gateway.posts) == [1, 2]


def test_rows_may_differ_in_length_and_the_batch_axis_need_not_be_first(client):
    rows = [np.arange(2 * length).reshape(2, length) + at for at, length in enumerate([3, 3, 1, 2, 2])]

    results = client.map("sideways", rows)

    assert [result["negated"].tolist() for result in results] == [(-row).tolist() for row in rows]


def test_a_row_is_not_padded_to_its_neighbours(client):
    rows = ["a bb ccc", "dddd", "", {"text": "e", "times": 2}]

    results = list(client.map("shout", rows))

    assert [result["word_sizes"].tolist() for result in results] == [[1, 2, 3], [4], [], [1]]
    assert [result["shout"].item() for result in results] == ["A BB CCC", "DDDD", "", "EE"]
    assert results[0].batch_size >= 3


def test_a_source_may_reuse_its_buffer(client):
    def frames():
        frame = np.zeros(2, np.float32)
        for frame[0] in range(3):
            yield frame

    assert firsts(client.map("affine", frames())) == [1, 3, 5]


def test_no_rows_give_no_results(client):
    assert list(client.map("affine", [])) == []


def test_a_bad_row_is_named_after_the_rows_before_it_are_answered(client):
    results = client.map("affine", [[0, 0], [1, 1], [2, 2, 2], [3, 3]])

    assert firsts(itertools.islice(results, 2)) == [1, 3]
    with pytest.raises(InvalidArgument, match=r"Row 2: Input 'x' has shape \[3\], but one row is \[2\]"):
        next(results)


def test_a_failed_request_names_its_rows(client):
    results = client.map("affine", [[0, 0], [1, 1], [2, 2], [-13, 0], [4, 4]], rows_per_request=2)

    assert firsts(itertools.islice(results, 2)) == [1, 3]
    with pytest.raises(ModelError, match="rows 2 to 3"):
        next(results)


def test_a_bad_row_can_be_a_result_that_costs_no_other_row(client):
    rows = [[n, 0] for n in range(9)]
    rows[0], rows[4], rows[7] = "words", [-13, 0], [-13, 0]

    results = list(client.map("affine", rows, keep_going=True))

    errors = {at: type(result.error) for at, result in enumerate(results) if result.error}
    assert errors == {0: InvalidArgument, 4: ModelError, 7: ModelError}
    assert firsts(result for result in results if not result.error) == [3, 5, 7, 11, 13, 17]
    with pytest.raises(ModelError, match="unlucky"):
        results[4]["y"]


def test_an_error_that_is_no_rows_fault_ends_the_stream_all_the_same(connect, gateway):
    gateway.script = ["bad_gateway"]

    with pytest.raises(UnbatchError, match="502"):
        list(connect(gateway.url).map("affine", [[0, 0]], keep_going=True))


def test_the_progress_bar_counts_rows(client, capsys):
    list(client.map("affine", np.zeros((70, 2)), progress=True))

    assert "70/70" in capsys.readouterr().err


async def test_an_async_source_and_its_error(server):
    async def rows():
        yield [1, 0]
        raise OSError("the disk is gone")

    async with AsyncClient(server.url) as client:
        results = client.map("affine", rows())

        assert (await anext(results))["y"].tolist() == [3, 1]
        with pytest.raises(OSError, match="disk"):
            await anext(results)
