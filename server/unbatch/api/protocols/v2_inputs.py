"""Reads the input tensors of an infer request, in the forms that other servers' clients give them."""

import re
from typing import Any

import numpy as np
from msgspec.structs import replace

from unbatch.api.protocols.tf_values import flatten
from unbatch.models.signature import Signature
from unbatch_client.errors import InvalidArgument
from unbatch_client.wire.codec import Buffer, Decoder, Tensor
from unbatch_client.wire.datatypes import Array
from unbatch_client.wire.media import from_b64
from unbatch_client.wire.values import to_json

_WITHOUT_NULLS = (type(None), np.ndarray)  # gRPC's typed values are arrays
# KServe and MLServer ignore a sole input's name, so their callers write one of these for any model.
_PLACEHOLDER_NAME = re.compile(r"input[-_]{1,2}[01]|predict")


def read_inputs(
    signature: Signature, tensors: list[Tensor[Any]], binary: Buffer, decoder: Decoder
) -> dict[str, Array]:
    if len(tensors) == len(signature.inputs) == 1 and _is_placeholder(signature, tensors[0].name):
        tensors = [replace(tensors[0], name=signature.main_input)]
    arrays = decoder.arrays("Input", [_with_defaults(signature, tensor) for tensor in tensors], binary)
    for tensor in tensors:
        name, array = tensor.name, arrays[tensor.name]
        if tensor.datatype == "BYTES" and (tensor.parameters or {}).get("content_type") == "base64":
            array = _from_base64(name, array)
        # Converting a JSON input would take [rows, 1] for rows that are lists.
        is_json_column = name in signature.json_inputs and array.dtype.hasobject and array.shape[1:] == (1,)
        arrays[name] = array[:, 0] if is_json_column else array
    return arrays


def _is_placeholder(signature: Signature, name: str) -> bool:
    return name not in signature.request_inputs and bool(_PLACEHOLDER_NAME.fullmatch(name))


def _with_defaults(signature: Signature, tensor: Tensor[Any]) -> Tensor[Any]:
    """In an optional column, null asks for the default."""
    default = signature.defaults.get(tensor.name)
    if (
        default is None
        or not signature.inputs[tensor.name].is_column
        or isinstance(tensor.data, _WITHOUT_NULLS)
    ):
        return tensor
    try:
        shape, cells = flatten(tensor.data)
    except ValueError:
        return tensor  # the decoder says what is wrong
    if None not in cells or (len(shape) > 1 and shape != tensor.shape):
        return tensor
    datatype = signature.inputs[tensor.name].datatype  # the default may not fit the one that was sent
    (fill,) = default.flat if datatype.is_string else to_json(default)
    return replace(
        tensor, datatype=datatype.wire_name, data=[fill if each is None else each for each in cells]
    )


def _from_base64(name: str, texts: Array) -> Array:
    try:
        strings = (from_b64(text.decode("latin-1")) for text in texts.flat)
        return np.fromiter(strings, object, texts.size).reshape(texts.shape)
    except ValueError as error:
        raise InvalidArgument(f"Input {name!r} {error}.") from None
