"""TensorFlow's batching operations for asyncio programs, on NumPy and CuPy arrays.

They are built on `unbatch.core`, as the server is.
"""

from unbatch.ops.batch import Batch, Batched
from unbatch.ops.errors import AlreadyExists, FailedPrecondition, Unimplemented
from unbatch.ops.function import BatchFunction, batch_function
from unbatch.ops.stacking import stack, unstack
from unbatch.ops.tensor_array import Concatenated, TensorArray
from unbatch.ops.unbatch import Unbatch
from unbatch.ops.unbatch_grad import UnbatchGrad
from unbatch_client.errors import DeadlineExceeded, InvalidArgument, Unavailable

__all__ = [
    "AlreadyExists",
    "Batch",
    "BatchFunction",
    "Batched",
    "Concatenated",
    "DeadlineExceeded",
    "FailedPrecondition",
    "InvalidArgument",
    "TensorArray",
    "Unavailable",
    "Unbatch",
    "UnbatchGrad",
    "Unimplemented",
    "batch_function",
    "stack",
    "unstack",
]
