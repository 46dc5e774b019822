"""The options of Batch and BatchFunction, under TensorFlow's names."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, TypeAlias, TypedDict, get_args

from unbatch.ops.arguments import as_integer, as_integers
from unbatch_client.errors import InvalidArgument, brief

PaddingPolicy: TypeAlias = Literal["PAD_UP", "BATCH_DOWN"]


class BatchKeywords(TypedDict, total=False):
    """The options that `Batch` takes."""

    max_batch_size: int
    batch_timeout_micros: int
    allowed_batch_sizes: Sequence[int] | None
    max_enqueued_batches: int
    num_batch_threads: int
    container: str
    shared_name: str
    batching_queue: str
    name: str


class BatchFunctionKeywords(BatchKeywords, total=False):
    """The options that `batch_function` takes."""

    enable_large_batch_splitting: bool
    batch_padding_policy: PaddingPolicy


class BatchOptions:
    """Options that have been checked, with their defaults."""

    def __init__(
        self,
        *,
        max_batch_size: int = 64,
        batch_timeout_micros: int = 0,
        allowed_batch_sizes: Sequence[int] | None = None,
        max_enqueued_batches: int = 10,
        num_batch_threads: int = 1,
        enable_large_batch_splitting: bool = False,
        batch_padding_policy: PaddingPolicy = "PAD_UP",
        container: str = "",
        shared_name: str = "",
        batching_queue: str = "",
        name: str = "",
    ) -> None:
        self.splits_requests = enable_large_batch_splitting
        self.max_request_rows = as_integer("max_batch_size", max_batch_size, at_least=1)
        self.allowed_batch_sizes = self._as_allowed_sizes(allowed_batch_sizes)
        self.max_batch_rows = max(self.allowed_batch_sizes, default=self.max_request_rows)
        self.batch_timeout_micros = as_integer("batch_timeout_micros", batch_timeout_micros, at_least=0)
        self.max_running_batches = as_integer("num_batch_threads", num_batch_threads, at_least=1)
        # TensorFlow reads 0 as 1, but refuses it when requests are split.
        least = 1 if self.splits_requests else 0
        self.max_enqueued_batches = (
            as_integer("max_enqueued_batches", max_enqueued_batches, at_least=least) or 1
        )
        if batch_padding_policy not in get_args(PaddingPolicy):
            raise InvalidArgument(
                f"batch_padding_policy must be 'PAD_UP' or 'BATCH_DOWN', not {brief(batch_padding_policy)}."
            )
        self.batches_down = batch_padding_policy == "BATCH_DOWN"
        self.container = container
        self.shared_name = shared_name or name
        self.batching_queue = batching_queue

    def _as_allowed_sizes(self, value: Sequence[int] | None) -> list[int]:
        sizes = [] if value is None else as_integers("allowed_batch_sizes", value, at_least=1)
        if any(size >= following for size, following in pairwise(sizes)):
            raise InvalidArgument(f"allowed_batch_sizes must strictly increase, but are {sizes}.")
        largest = max(sizes, default=self.max_request_rows)
        if largest > self.max_request_rows or (largest < self.max_request_rows and not self.splits_requests):
            limit = "at or below" if self.splits_requests else "at"
            raise InvalidArgument(
                f"allowed_batch_sizes must end {limit} max_batch_size, which is {self.max_request_rows}, "
                f"but end at {largest}."
            )
        return sizes
