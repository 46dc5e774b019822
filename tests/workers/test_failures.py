"""What counts as running out of memory, and what a model may not return."""

import errno

import numpy as np
import pytest

from unbatch import InvalidArgument
from unbatch.backends import open_backend
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch.workers.failures import describe_failure
from unbatch.workers.outputs import OutputReader
from unbatch.workers.returned import BadOutput


def named(name, text):
    return type(name, (Exception,), {})(text)


def wrapping(cause):
    error = RuntimeError("The step failed.")
    error.__cause__ = cause
    return error


def lacks_memory(error, callers_values=()):
    try:
        raise error
    except Exception:
        return describe_failure(error, None, list(callers_values)).lacked_memory


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        OSError(errno.ENOMEM, "Cannot allocate memory"),
        named("OutOfMemoryError", "Tried to allocate 2.00 GiB"),
        named("ResourceExhaustedError", "OOM when allocating tensor with shape[64,1024]"),
        named("RuntimeException", "Available memory of 0 is smaller than requested bytes of 256"),
        named("Fail", "Failed to allocate memory for requested buffer of size 256"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory"),
        ValueError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 bytes."),
        wrapping(MemoryError()),
    ],
    ids=repr,
)
def test_each_library_s_way_of_running_out_of_memory_is_known(error):
    assert lacks_memory(error, [["some text"], 3])


@pytest.mark.parametrize(
    ("error", "callers_values"),
    [
        (ValueError("can't parse 'out of memory'"), []),
        (KeyError("bad_alloc"), []),
        (InvalidArgument("That would run out of memory."), []),
        (FileNotFoundError(errno.ENOENT, "No such file", "out of memory"), []),
        (RuntimeError("No label for 'I am out of memory'"), [[["fine", "I am OUT OF MEMORY"]]]),
        (RuntimeError("Not an image: b'std::bad_alloc'"), [[b"std::bad_alloc"]]),
        (RuntimeError("No style resource_exhausted"), ["resource_exhausted"]),
    ],
    ids=repr,
)
def test_a_caller_s_text_does_not_pass_for_it(error, callers_values):
    assert not lacks_memory(error, callers_values)


@pytest.mark.parametrize("spec", ["float32[2]", "float32[k]"])
@pytest.mark.parametrize(
    "arrange",
    [lambda array: array, list, tuple, lambda array: [list(row) for row in array]],
    ids=["array", "list of rows", "tuple of rows", "lists of values"],
)
def test_a_masked_array_is_refused_if_anything_is_masked(spec, arrange):
    signature = Signature("m", {"x": TensorSpec.parse("int64")}, {"y": TensorSpec.parse(spec)})
    reader, values = OutputReader(signature, open_backend("numpy", 0), {}), np.float32([[1, 2], [3, 4]])

    with pytest.raises(BadOutput, match=r"'y'.*masked array"):
        reader.read(arrange(np.ma.masked_equal(values, 4)), 2, {}, None)
    np.testing.assert_array_equal(
        reader.read(arrange(np.ma.masked_equal(values, 5)), 2, {}, None)["y"], values
    )
