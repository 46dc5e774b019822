import numpy as np
import pytest

from unbatch.core import rows


def test_the_index_lays_callers_end_to_end():
    assert rows.index_rows([7, 3, 9], [2, 0, 1]) == [(7, 0, 2), (3, 2, 2), (9, 2, 3)]


@pytest.mark.parametrize(("count", "size"), [(1, 2), (2, 2), (3, 8), (8, 8), (9, 9)])
def test_the_allowed_size_is_the_smallest_that_holds_the_rows(count, size):
    assert rows.allowed_size(count, [2, 8]) == size


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_scatter_undoes_gather_and_drops_the_filler(axis):
    first, second = np.split(np.arange(27).reshape(3, 3, 3), [2], axis)

    batch = rows.gather([first, second, *rows.filler(first, 2, axis)], axis)
    pieces = list(rows.scatter(batch, rows.index_rows([1, 2], [2, 1]), axis).values())

    np.testing.assert_array_equal(batch.take([3, 4], axis), first.take([0, 0], axis))
    assert [piece.tolist() for piece in pieces] == [first.tolist(), second.tolist()]
    assert all(np.shares_memory(piece, batch) for piece in pieces)


def test_gather_writes_into_the_buffer_it_is_given():
    out = np.zeros(3, int)

    assert rows.gather([np.array([1]), np.array([2, 3])], out=out) is out
    assert out.tolist() == [1, 2, 3]


def test_padding_never_shows_what_the_buffer_held():
    out = np.full((3, 3), 99)

    rows.gather_padded([np.array([[1]]), np.array([[2, 3], [4, 5]])], pad_value=-1, axis=0, out=out)

    assert out.tolist() == [[1, -1, -1], [2, 3, -1], [4, 5, -1]]


def test_stacking_one_tensor_and_unstacking_a_vector_give_views():
    vector = np.arange(3)

    assert np.shares_memory(rows.stack_along([vector], 1), vector)
    assert [np.shares_memory(item, vector) for item in rows.unstack_along(vector, 0)] == [True] * 3
