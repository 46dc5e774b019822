"""TF Serving's Predict, in protobuf. Replies hold typed lists, which is where its callers look."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from unbatch.api.grpc.codec import Address, MessageCodec
from unbatch.api.grpc.messages import message_class, parse
from unbatch.api.http.messages import HttpRequest, Replies
from unbatch.api.protocols.codec import check_quick
from unbatch.api.protocols.tf import SIGNATURE_NAME
from unbatch.api.protocols.v2 import V2
from unbatch.api.protocols.v2_inputs import read_inputs
from unbatch.api.protocols.v2_replies import ReplyOptions
from unbatch.batching.unbatch import Answer
from unbatch.core.rows import BatchIndex, scatter, unstack_along
from unbatch.models.request import Request
from unbatch.models.validation import convert_inputs
from unbatch_client.errors import InvalidArgument, NotFound, TooLarge, brief
from unbatch_client.wire.codec import InferRequest, RequestedOutput, Tensor
from unbatch_client.wire.datatypes import DATATYPES, WIRE_DATATYPES, Array, Datatype
from unbatch_client.wire.values import MAX_RANK, convert

_Request = message_class("tensorflow.serving.PredictRequest")
_Response = message_class("tensorflow.serving.PredictResponse")


class _TensorType(NamedTuple):
    dtype: int  # in TensorFlow's DataType
    field: str  # of TensorProto, for its list of values


_TYPES = {
    "FP32": _TensorType(1, "float_val"),
    "FP64": _TensorType(2, "double_val"),
    "INT32": _TensorType(3, "int_val"),
    "UINT8": _TensorType(4, "int_val"),
    "INT16": _TensorType(5, "int_val"),
    "INT8": _TensorType(6, "int_val"),
    "BYTES": _TensorType(7, "string_val"),
    "INT64": _TensorType(9, "int64_val"),
    "BOOL": _TensorType(10, "bool_val"),
    "BF16": _TensorType(14, "half_val"),
    "UINT16": _TensorType(17, "int_val"),
    "FP16": _TensorType(19, "half_val"),
    "UINT32": _TensorType(22, "uint32_val"),
    "UINT64": _TensorType(23, "uint64_val"),
}
_DATATYPES = {each.dtype: WIRE_DATATYPES[wire_name] for wire_name, each in _TYPES.items()}


class Predict(V2, MessageCodec):
    """The codec of Predict. Its tensors are typed and named as V2's are, so it builds on V2."""

    request_type = _Request
    address_fields = (1,)
    bulk_fields = ((2,), (2,), (4, 5, 6, 8))  # in each input's tensor: its content, floats and strings

    def encode(
        self, outputs: Answer, index: BatchIndex, options: ReplyOptions, body_ids: Sequence[str | None]
    ) -> Replies:
        signature, outputs, options = self._as_tensors(outputs, options)
        version = {"value": int(signature.version)}
        spec = {"name": signature.name, "version": version, "signature_name": SIGNATURE_NAME}
        replies = [_Response(model_spec=spec) for _ in index]
        for name, _ in options.outputs:
            datatype, axis = signature.reply_outputs[name].datatype, signature.reply_outputs[name].batch_axis
            for reply, own in zip(replies, scatter(outputs[name], index, axis).values(), strict=True):
                _write_tensor(
                    reply.outputs[name], unstack_along(own, axis)[0] if options.is_single else own, datatype
                )
        return Replies([b""] * len(replies), [reply.SerializeToString() for reply in replies])

    def is_binary(self, options: ReplyOptions, output_name: str) -> bool:
        return output_name not in dict(options.outputs)

    @staticmethod
    def _address_in(message: Any) -> Address:
        return address_of(message.model_spec)

    def _decode_exact(self, https: Sequence[HttpRequest]) -> list[tuple[Request, ReplyOptions]]:
        return list(map(self._decode_any, https))

    def _decode_any(self, http: HttpRequest) -> tuple[Request, ReplyOptions]:
        message = parse(_Request, http.body)
        if (name := message.model_spec.signature_name) and name != SIGNATURE_NAME:
            raise InvalidArgument(f"There is no signature {brief(name)}. A model has only {SIGNATURE_NAME}.")
        tensors = [_read_tensor(name, tensor) for name, tensor in message.inputs.items()]
        self._check_filled_bytes(sum(map(_filled_bytes, tensors)))
        arrays = read_inputs(self.signature, list(map(_filled, tensors)), b"", self.decoder)
        wanted: InferRequest[Any] = InferRequest([], list(map(RequestedOutput, message.output_filter)))
        return self._with_options(http, wanted, *convert_inputs(self.signature, arrays))

    def _check_filled_bytes(self, nbytes: int) -> None:
        if nbytes > (limit := self.decoder.max_body_bytes):
            raise TooLarge(
                f"Filling the tensors to their shapes takes {nbytes} bytes, but max_body_bytes is {limit}."
            )
        check_quick(self.decoder, nbytes)


def address_of(model_spec: Any) -> Address:
    if model_spec.version_label:
        raise NotFound("Version labels are not supported. Give a version, or none.")
    return Address(model_spec.name, str(model_spec.version.value) if model_spec.HasField("version") else "")


def _read_tensor(name: str, tensor: Any) -> Tensor[Any]:
    """A tensor whose data is either raw bytes, or an array of the values that the message lists."""
    if not (datatype := _DATATYPES.get(tensor.dtype)):
        raise InvalidArgument(f"Input {brief(name)} has dtype {tensor.dtype}, which no model takes.")
    if tensor.tensor_shape.unknown_rank:
        raise InvalidArgument(f"Input {brief(name)} has an unknown rank. Give its shape.")
    shape, field = tuple([dim.size for dim in tensor.tensor_shape.dim]), _TYPES[datatype.wire_name].field
    given = {each.name: values for each, values in tensor.ListFields()}
    if "tensor_content" in given and not datatype.is_string:
        return Tensor(name, datatype.wire_name, shape, given["tensor_content"])
    # TensorFlow would take these for an empty list, and so for zeros.
    for other in given.keys() - {"dtype", "tensor_shape", field}:
        raise InvalidArgument(f"Input {brief(name)} has {other}, but values of its dtype go in {field}.")
    values = given.get(field, ())
    array = np.fromiter(values, object, len(values)) if datatype.is_string else np.array(values)
    if field == "half_val":
        if np.any(array != array.astype(np.uint16)):
            raise InvalidArgument(f"Input {brief(name)} has a half_val that is not a float's 16 bits.")
        array = array.astype(np.uint16).view(datatype.dtype)
    return Tensor(name, datatype.wire_name, shape, array)


def _missing_count(tensor: Tensor[Any]) -> int:
    """How many values a list lacks for its shape. Its last value fills those, or zero if it is empty."""
    is_shape_valid = len(tensor.shape) <= MAX_RANK and min(tensor.shape, default=0) >= 0
    if not isinstance(tensor.data, np.ndarray) or not is_shape_valid:
        return 0
    return max(math.prod(tensor.shape) - len(tensor.data), 0)


def _filled_bytes(tensor: Tensor[Any]) -> int:
    if not (count := _missing_count(tensor)):
        return 0
    filler = _filler(tensor)
    return count * (filler.itemsize + (len(filler[0]) if filler.dtype.hasobject else 0))


def _filled(tensor: Any) -> Any:
    if count := _missing_count(tensor):
        rest = np.repeat(_filler(tensor), count)
        tensor.data = np.concatenate([tensor.data, rest]) if len(tensor.data) else rest
    return tensor


def _filler(tensor: Any) -> Array:
    if len(tensor.data):
        return np.asarray(tensor.data[-1:])
    datatype = WIRE_DATATYPES[tensor.datatype]
    return np.array([b"" if datatype.is_string else 0], datatype.dtype)


def _write_tensor(tensor: Any, array: Array, datatype: Datatype) -> None:
    tensor.dtype, field = _TYPES[datatype.wire_name]
    tensor.tensor_shape.SetInParent()
    for size in array.shape:
        tensor.tensor_shape.dim.add(size=size)
    if datatype.is_string:
        array = convert(array, DATATYPES["bytes"])
    values = array.ravel()
    getattr(tensor, field).extend((values.view(np.uint16) if field == "half_val" else values).tolist())
