"""How a stream's chunks make up a whole reply, for callers who don't stream.

Texts are joined, and JSON values are listed. An output with a size of its own, such as a piece of
audio, is joined along that. Any other is stacked along a new first axis.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch_client.wire.json_rows import JsonText

Chunk: TypeAlias = dict[str, Any]  # one row of each output

_CHUNKS = "chunks"  # the dimension that stacking adds


def as_streaming(signature: Signature) -> Signature:
    """Takes a signature whose outputs are those of one chunk, and makes them those of the whole reply."""
    input_dims, specs = signature.input_dims, signature.outputs.items()
    if _CHUNKS in input_dims:
        raise ValueError(f"The dimension name {_CHUNKS!r} counts a stream's chunks. Rename yours.")
    if "stream" in signature.parameters:
        raise ValueError("The parameter name 'stream' belongs to the protocol. Rename it.")
    return replace(
        signature,
        outputs={name: _whole_spec(spec, input_dims) for name, spec in specs},
        chunk_outputs={name: _chunk_spec(spec, input_dims) for name, spec in specs},
    )


def chunk_at(signature: Signature, outputs: Mapping[str, Any], row: int) -> Chunk:
    """One row of a step's outputs. It keeps no other row alive."""
    specs = signature.chunk.outputs
    return {
        name: output[row] if isinstance(output, list) else output.take(row, specs[name].batch_axis)
        for name, output in outputs.items()
    }


def whole_outputs(signature: Signature, streams: Sequence[Sequence[Chunk]]) -> dict[str, Any]:
    """A batch's outputs, with each stream's chunks joined as one row. Unlike shapes raise ValueError."""
    outputs = {}
    for name in signature.outputs:
        rows = [_join(signature, name, [chunk[name] for chunk in chunks]) for chunks in streams]
        outputs[name] = rows if name in signature.varying_outputs else np.fromiter(rows, object, len(rows))
    return outputs


def _whole_spec(spec: TensorSpec, input_dims: Collection[str]) -> TensorSpec:
    is_text = spec.datatype.name == "str" and not spec.dims
    is_joined = is_text or spec.datatype.is_json or set(spec.dim_names).difference(input_dims)
    return TensorSpec(spec.datatype, spec.dims if is_joined else (_CHUNKS, *spec.dims))


def _chunk_spec(spec: TensorSpec, input_dims: Collection[str]) -> TensorSpec:
    """Streams of any size share a step, so a size that comes from an input varies by row like any other."""
    return replace(spec, dims=tuple(f"chunk_{dim}" if dim in input_dims else dim for dim in spec.dims))


def _join(signature: Signature, name: str, pieces: list[Any]) -> Any:
    spec = signature.outputs[name]
    if spec.datatype.is_json:
        return JsonText(b"[%b]" % b",".join(pieces))
    if not spec.dims:
        return "".join(pieces)
    if not pieces:
        return np.empty(spec.row_shape({}, unknown=0), spec.datatype.dtype)
    try:
        if len(spec.dims) == len(signature.chunk.outputs[name].dims):
            return np.concatenate(pieces, axis=signature.varying_outputs[name][0])
        return np.stack(pieces) if len(spec.dims) > 1 else np.array(pieces, spec.datatype.dtype)
    except ValueError:
        raise ValueError(f"The chunks of output {name!r} differ in shape, and can't be joined.") from None
