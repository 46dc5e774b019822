"""Infer messages of the Open Inference Protocol (v2), in both directions.

A body is JSON, followed by the raw bytes of any binary tensors in the order that the JSON lists
them. The header named by JSON_LENGTH_HEADER says where the JSON ends.
"""

import math
import struct
import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Generic, TypeAlias, TypeVar

import msgspec
import numpy as np

from unbatch_client.errors import InvalidArgument, TooLarge, brief
from unbatch_client.wire.datatypes import DATATYPES, JSON, WIRE_DATATYPES, Array, Datatype, datatype_of
from unbatch_client.wire.json_text import MAX_JSON_DEPTH, PARSE_ERRORS, parse_json
from unbatch_client.wire.values import MAX_RANK, convert, from_json, to_json

JSON_LENGTH_HEADER = "Inference-Header-Content-Length"
MAX_FIELD_CHARS = 2**20  # of a request's id, and of each parameter
_NO_COPY_BYTES = 2**14  # from this size up, a view costs less than a copy
_LENGTH = struct.Struct("<I")  # comes before each string of a binary tensor

Buffer: TypeAlias = bytes | memoryview
Scalar: TypeAlias = bool | int | float | str
Parameter: TypeAlias = Scalar | Sequence[Scalar]
# A message's parameters. MLServer's clients send null for what wasn't given, and an object of `headers`.
Parameters: TypeAlias = dict[str, Parameter | dict[str, str] | None]
Data = TypeVar("Data")


class Tensor(msgspec.Struct, Generic[Data], gc=False, omit_defaults=True):
    name: str
    datatype: str
    shape: tuple[int, ...]
    data: Data | None = None
    parameters: Parameters | None = None


class RequestedOutput(msgspec.Struct, gc=False):
    name: str
    parameters: Parameters | None = None


class InferRequest(msgspec.Struct, Generic[Data], gc=False):
    inputs: list[Tensor[Data]]
    outputs: list[RequestedOutput] | None = None
    id: str | None = None
    parameters: Parameters | None = None
    model_name: str | None = None  # kserve's client repeats the URL's


class InferResponse(msgspec.Struct, Generic[Data], gc=False):
    outputs: list[Tensor[Data]]


class Decoder:
    """Reads bodies within limits. It is picklable, so a large body can be read in another process."""

    def __init__(
        self,
        max_json_depth: int = MAX_JSON_DEPTH,
        max_strings: int = sys.maxsize,
        max_body_bytes: int = sys.maxsize,
    ) -> None:
        self.max_json_depth = max_json_depth
        self.max_strings = max_strings
        self.max_body_bytes = max_body_bytes

    def response(self, body: Buffer, json_length: int | None) -> dict[str, Array]:
        """A response's output arrays. BYTES elements are `bytes`, unless marked as text or JSON."""
        text, binary = (body, b"") if json_length is None else cut(body, json_length)
        try:
            message = _parse_plain_response(text)
        except PARSE_ERRORS:
            message = _as_message(parse_json(text, self.max_json_depth), InferResponse[Any])
        arrays = self.arrays("Output", message.outputs, binary)
        for tensor in message.outputs:
            content_type = (tensor.parameters or {}).get("content_type")
            if tensor.datatype == "BYTES" and content_type in ("str", "json"):
                arrays[tensor.name] = convert(
                    arrays[tensor.name], JSON if content_type == "json" else DATATYPES["str"]
                )
        return arrays

    def check_string_count(self, count: int) -> None:
        if count > self.max_strings:
            raise TooLarge(
                f"The request has {count} strings, but max_strings is {self.max_strings}. Split the request."
            )

    def arrays(self, role: str, tensors: list[Tensor[Any]], binary: Buffer) -> dict[str, Array]:
        """The values of a message's inputs or outputs. Binary numbers are views of `binary`."""
        arrays: dict[str, Array] = {}
        offset = strings = 0
        for tensor in tensors:
            try:
                if tensor.name in arrays:
                    raise ValueError("is given twice")
                datatype, count = _declared(tensor.datatype, tensor.shape)
                if datatype.is_string:
                    self.check_string_count(strings := strings + count)
                if tensor.parameters and (size := _binary_size(tensor, len(binary) - offset)) is not None:
                    array = read_binary(binary[offset : offset + size], datatype, tensor.shape)
                    offset += size
                elif isinstance(tensor.data, bytes | memoryview):  # gRPC gives raw bytes, or an array
                    array = read_binary(tensor.data, datatype, tensor.shape)
                else:
                    array = _read_json(tensor, datatype, count)
            except ValueError as error:
                raise InvalidArgument(f"{role} {brief(tensor.name)} {error}.") from None
            arrays[tensor.name] = array
        if offset != len(binary):
            raise InvalidArgument(
                f"The body has {len(binary)} bytes after its JSON, but its tensors declare {offset}."
            )
        return arrays


_parse_plain_response = msgspec.json.Decoder(InferResponse[list[int | float | str]]).decode


def cut(body: Buffer, json_length: int) -> tuple[Buffer, Buffer]:
    """A body's JSON, and its binary tensors."""
    if not 0 <= json_length <= len(body):
        raise InvalidArgument(f"{JSON_LENGTH_HEADER} is {json_length}, but the body has {len(body)} bytes.")
    whole = body if len(body) < _NO_COPY_BYTES else memoryview(body)
    return whole[:json_length], whole[json_length:]


def read_request(parsed: object) -> InferRequest[Any]:
    """A request's parsed JSON, once it is known to have the right form."""
    message: InferRequest[Any] = _as_message(parsed, InferRequest[Any])
    check_text_fields(message)
    return message


def _as_message(parsed: object, message_type: Any) -> Any:
    try:
        return msgspec.convert(parsed, message_type)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise InvalidArgument(f"The JSON doesn't follow the Open Inference Protocol: {error}.") from None


def check_text_fields(message: InferRequest[Any]) -> None:
    for name, value in (("id", message.id), *(message.parameters or {}).items()):
        if not isinstance(value, str):
            continue
        if len(value) > MAX_FIELD_CHARS:
            raise TooLarge(
                f"{brief(name)} has {len(value)} characters, but the limit is {MAX_FIELD_CHARS}. "
                "Send long text as an input."
            )
        try:
            value.encode()  # Python's JSON parser lets half a surrogate pair through
        except UnicodeEncodeError:
            raise InvalidArgument(f"{brief(name)} is {brief(value)}, which is not valid Unicode.") from None


@lru_cache(maxsize=1024)
def _declared(wire_name: str, shape: tuple[int, ...]) -> tuple[Datatype, int]:
    """Checks what a tensor says of itself. Returns its datatype and its number of values."""
    datatype = WIRE_DATATYPES.get(wire_name)
    if datatype is None:
        raise ValueError(f"has datatype {brief(wire_name)}; use one of {', '.join(WIRE_DATATYPES)}")
    if len(shape) > MAX_RANK:
        raise ValueError(f"has {len(shape)} dimensions, but the limit is {MAX_RANK}")
    if not all(0 <= size < 2**31 for size in shape):
        advice = ". Where the model's metadata has -1, give the real size" * (-1 in shape)
        raise ValueError(f"has shape {brief(list(shape))}, but sizes run from 0 to 2**31 - 1{advice}")
    return datatype, math.prod(shape)


def _binary_size(tensor: Tensor[Any], bytes_left: int) -> int | None:
    assert tensor.parameters is not None
    if tensor.parameters.get("shared_memory_region"):
        raise ValueError("uses the shared memory extension, which is not supported")
    size = tensor.parameters.get("binary_data_size")
    if size is None:
        return None
    if type(size) is not int or not 0 <= size <= bytes_left:
        raise ValueError(
            f"has binary_data_size {brief(size)}, but {bytes_left} bytes are left "
            f"after the JSON, whose length {JSON_LENGTH_HEADER} gives"
        )
    if tensor.data:
        raise ValueError("has both data and binary_data_size")
    return size


def _read_json(tensor: Tensor[Any], datatype: Datatype, count: int) -> Array:
    data = tensor.data
    if data is None:
        raise ValueError("has neither data nor binary_data_size")
    array = convert(data, datatype) if isinstance(data, np.ndarray) else from_json(data, datatype)
    if array.size != count:
        raise ValueError(f"has {array.size} values, but its shape {list(tensor.shape)} needs {count}")
    if array.ndim > 1 and array.shape != tensor.shape and count:
        raise ValueError(f"is nested as {list(array.shape)}, but its shape is {list(tensor.shape)}")
    return array.reshape(tensor.shape)


def read_binary(raw: Buffer, datatype: Datatype, shape: tuple[int, ...]) -> Array:
    count = math.prod(shape)
    if datatype.is_string:
        return _read_strings(raw, count).reshape(shape)
    needed = count * datatype.dtype.itemsize
    if len(raw) != needed:
        raise ValueError(f"has {len(raw)} bytes, but {datatype.wire_name} {list(shape)} needs {needed}")
    if datatype.name == "bool":
        return convert(np.ndarray(shape, np.uint8, raw), datatype)
    return np.ndarray(shape, datatype.dtype, raw)


def _read_strings(raw: Buffer, count: int) -> Array:
    strings: list[bytes] = []
    end = 0
    try:
        for _ in range(count):
            start = end + _LENGTH.size
            end = start + _LENGTH.unpack_from(raw, end)[0]
            strings.append(bytes(raw[start:end]))
    except struct.error:
        pass  # the bytes ran out
    if len(strings) != count or end != len(raw):
        raise ValueError(f"has {len(raw)} bytes, which are not the {count} length-prefixed strings declared")
    return np.fromiter(strings, object, count)


def write_tensor(name: str, array: Array, datatype: Datatype, binary: list[Buffer] | None) -> Tensor[Any]:
    """A tensor's JSON. Its values go inside, or are appended to `binary` if that is given."""
    if binary is None:
        return Tensor(name, datatype.wire_name, array.shape, to_json(array))
    binary.append(raw := write_binary(array, datatype))
    return Tensor(name, datatype.wire_name, array.shape, None, {"binary_data_size": len(raw)})


def write_binary(array: Array, datatype: Datatype) -> Buffer:
    if datatype.is_string:
        strings = convert(array, DATATYPES["bytes"]).ravel().tolist()
        return b"".join([_LENGTH.pack(len(string)) + string for string in strings])
    if array.nbytes < _NO_COPY_BYTES:
        return array.tobytes()
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def encode_request(
    inputs: Mapping[str, Array],
    parameters: Mapping[str, Parameter] | None = None,
    outputs: Sequence[str] | None = None,
    *,
    binary: bool = True,
) -> tuple[bytes, int | None]:
    """A request's body, and the length of its JSON if binary tensors follow that."""
    parts, json_length = encode_request_parts(inputs, parameters, outputs, binary)
    return b"".join(parts), json_length


def encode_request_parts(
    inputs: Mapping[str, Array],
    parameters: Mapping[str, Parameter] | None,
    outputs: Sequence[str] | None,
    binary: bool,
) -> tuple[list[Buffer], int | None]:
    """Like `encode_request`, but large arrays are not copied. The reply is asked for in the same form."""
    raw_tensors: list[Buffer] = []
    tensors = []
    for name, array in inputs.items():
        try:
            datatype = datatype_of(array)
            tensors.append(
                write_tensor(name, convert(array, datatype), datatype, raw_tensors if binary else None)
            )
        except ValueError as error:
            raise InvalidArgument(f"Input {brief(name)} {error}.") from None
    message: dict[str, Any] = {"inputs": tensors}
    if binary or parameters:
        message["parameters"] = {**(parameters or {}), "binary_data_output": binary}
    if outputs:
        message["outputs"] = [{"name": name, "parameters": {"binary_data": binary}} for name in outputs]
    text = msgspec.json.encode(message)
    return [text, *raw_tensors], len(text) if raw_tensors else None
