"""TensorArray, stack and unstack, beyond what the recorded cases show."""

import weakref

import numpy as np
import pytest

from unbatch.ops import InvalidArgument, TensorArray, stack, unstack


@pytest.mark.parametrize("release", [TensorArray.close, TensorArray.concat, lambda array: array.read(0)])
def test_an_element_is_freed_once_it_cannot_be_read(release):
    array, value = TensorArray(np.float64, 1), np.zeros(3)
    value_alive = weakref.ref(value)
    array.write(0, value)
    del value
    assert value_alive() is not None

    release(array)

    assert value_alive() is None


def test_a_failed_split_does_not_fix_the_element_shape():
    array = TensorArray(np.int64, 2, identical_element_shapes=True)
    with pytest.raises(InvalidArgument, match=r"shape \[2\], which does not fit \[1\]"):
        array.split([1, 2, 3], [1, 2])

    array.split([1, 2, 3, 4], [2, 2])

    assert array.read(1).tolist() == [3, 4]


def test_none_is_any_size_and_strings_may_have_any_width():
    array = TensorArray(str, element_shape=[None], dynamic_size=True)
    array.write(0, ["a"])
    array.write(1, ["longer", "b"])

    assert array.concat().value.tolist() == ["a", "longer", "b"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: TensorArray("float33"), "dtype must be"),
        (lambda: TensorArray(int, element_shape=[-2]), "element_shape must be at least -1"),
        (lambda: TensorArray(int, element_shape=3), "element_shape must be a list"),
        (lambda: TensorArray(int, 2).split([1, 2], [1.0, 1.0]), "lengths must be an integer"),
        (lambda: stack([]), "nothing to stack"),
        (lambda: unstack([1, 2], axis=0.0), "axis must be an integer"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InvalidArgument, match=message):
        call()
