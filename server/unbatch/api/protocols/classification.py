"""Triton's classification extension: in place of an output, each row's greatest values as "value:index"."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from unbatch.api.protocols.json_values import unpadded_rows
from unbatch.batching.unbatch import Answer
from unbatch.models.signature import Signature
from unbatch_client.errors import InvalidArgument, brief
from unbatch_client.wire.codec import RequestedOutput
from unbatch_client.wire.datatypes import DATATYPES, Array

ClassCounts: TypeAlias = tuple[tuple[str, int], ...]  # each output's name, and how many classes are wanted


def class_counts(signature: Signature, requested: Iterable[RequestedOutput]) -> ClassCounts:
    counts: dict[str, int] = {}
    for output in requested:
        count: Any = (output.parameters or {}).get("classification")
        if count is not None and (type(count) is not int or count < 0):
            raise InvalidArgument(f"'classification' is {brief(count)}, but must be a number of classes.")
        if count:
            if output.name not in signature.outputs or signature.outputs[output.name].datatype.is_string:
                raise InvalidArgument(f"Output {output.name!r} holds no scores, so it can't be classified.")
            counts[output.name] = count
    return tuple(counts.items())


def classified(signature: Signature, outputs: Answer, counts: ClassCounts) -> tuple[Signature, Answer]:
    """The outputs, of which some are now strings with their rows first, and a signature that says so."""
    specs, classes = dict(signature.outputs), {}
    for name, count in counts:
        specs[name] = replace(specs[name], datatype=DATATYPES["bytes"], batch_axis=0)
        rows = [_top_classes(np.ravel(row), count) for row in unpadded_rows(signature, outputs, name)]
        width = max(map(len, rows), default=0)  # a row may have fewer values than that
        padded = [row + [b""] * (width - len(row)) for row in rows]
        classes[name] = np.array(padded, object).reshape(len(rows), width)
    return replace(signature, outputs=specs), {**outputs, **classes}


def _top_classes(scores: Array, count: int) -> list[bytes]:
    # Both turn the order round. Minus would wrap an unsigned integer.
    falling, form = (~scores, b"%d:%d") if scores.dtype.kind in "biu" else (-scores.astype(float), b"%f:%d")
    best = np.argsort(falling, kind="stable")[:count]
    return [form % pair for pair in zip(scores[best].tolist(), best.tolist(), strict=True)]
