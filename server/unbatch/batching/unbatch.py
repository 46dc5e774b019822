"""Unbatch, for a model's signature: hands each id of a batch's index its own rows of the outputs."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from unbatch.batching.batch import Batch
from unbatch.core.rows import BatchIndex, gather, index_rows, scatter, split_lengths, stack_along, trim
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch_client.wire.datatypes import Array

# Arrays by output name, each with its batch axis.
Outputs: TypeAlias = dict[str, Array]
# Outputs as the engine gives them: one whose size varies by row is an UnevenRows.
Answer: TypeAlias = dict[str, Any]
# Outputs as a worker gives them: one whose size varies by row is a list of rows.
RawOutputs: TypeAlias = Mapping[str, Any]


def unbatch(batch: Batch, outputs: RawOutputs) -> dict[int, RawOutputs]:
    """Each request's rows of the outputs, under its id, without padding."""
    columns = {name: _scatter(batch, outputs[name], spec) for name, spec in batch.signature.outputs.items()}
    return {id: {name: column[id] for name, column in columns.items()} for id, _, _ in batch.index}


def select(signature: Signature, outputs: Outputs, index: BatchIndex) -> tuple[Outputs, BatchIndex]:
    """A smaller batch with only the rows that `index` names, and its own index."""
    selected = {}
    for name, array in outputs.items():
        axis = signature.reply_outputs[name].batch_axis
        pieces = list(scatter(array, index, axis).values())
        selected[name] = pieces[0] if len(pieces) == 1 else gather(pieces, axis)
    return selected, index_rows([id for id, _, _ in index], [end - start for _, start, end in index])


def _scatter(batch: Batch, output: Any, spec: TensorSpec) -> dict[int, Any]:
    signature = batch.signature
    if isinstance(output, list):
        return scatter(output, batch.index)
    layouts = {request.id: request.layout for request in batch.requests}
    if signature.is_ragged(spec):
        dim = signature.mixed_dims[0]
        lengths = [layout.sizes[dim] for layout in layouts.values() for _ in range(layout.rows)]
        rows = split_lengths(output, lengths, spec.dims.index(dim))
        return {id: stack_along(own, spec.batch_axis) for id, own in scatter(rows, batch.index).items()}
    pieces = scatter(output, batch.index, spec.batch_axis)
    if signature.has_mixed_dim(spec):
        dims = spec.with_batch("", tuple(map(str, spec.dims)))  # any but an input's dimension stays whole
        return {id: trim(pieces[id], map(own.sizes.get, dims)) for id, own in layouts.items()}
    return pieces
