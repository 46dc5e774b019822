"""ModelInfer: the Open Inference Protocol's infer, in protobuf. Replies always hold raw tensors."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from unbatch.api.grpc.codec import Address, MessageCodec
from unbatch.api.grpc.fields import field_start, outer_fields
from unbatch.api.grpc.messages import message_class, parse
from unbatch.api.http.messages import HttpRequest, Replies
from unbatch.api.protocols.codec import QUICK_JSON_BYTES
from unbatch.api.protocols.packing import NotExact
from unbatch.api.protocols.v2 import V2
from unbatch.api.protocols.v2_inputs import read_inputs
from unbatch.api.protocols.v2_replies import ReplyOptions
from unbatch.batching.unbatch import Answer
from unbatch.core.rows import BatchIndex, scatter
from unbatch.models.request import Layout, Request, Values
from unbatch.models.signature import Signature
from unbatch.models.validation import Shape, convert_inputs, fit_columns, layout_of
from unbatch_client.errors import InvalidArgument, brief
from unbatch_client.wire.codec import (
    Buffer,
    Decoder,
    InferRequest,
    RequestedOutput,
    Tensor,
    check_text_fields,
    write_binary,
)
from unbatch_client.wire.datatypes import WIRE_DATATYPES

_Request = message_class("inference.ModelInferRequest")
_Input = message_class("inference.ModelInferRequest.InferInputTensor")
_Response = message_class("inference.ModelInferResponse")

# Field numbers.
_ID, _RAW_OUTPUTS, _RAW_INPUTS = 3, 6, 7

_LONGEST_REMEMBERED_BYTES = 256  # of an input's name, datatype and shape
_CONTENTS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(("INT8", "INT16", "INT32"), "int_contents"),
    "INT64": "int64_contents",
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), "uint_contents"),
    "UINT64": "uint64_contents",
    "FP32": "fp32_contents",
    "FP64": "fp64_contents",
    "BYTES": "bytes_contents",
}


class _RawForm(NamedTuple):
    """What follows from the names, types and shapes of inputs that are raw numbers."""

    layout: Layout
    shapes: dict[str, Shape]  # in the request's order
    nbytes: list[int]


class Infer(V2, MessageCodec):
    """The codec of ModelInfer. It reads a message into the same structs as V2 reads JSON into."""

    request_type = _Request
    address_fields = (1, 2, _ID)
    bulk_fields = ((_RAW_INPUTS,),)

    def __init__(self, signature: Signature, decoder: Decoder) -> None:
        super().__init__(signature, decoder)
        self._raw_form = lru_cache(maxsize=1024)(self._work_out_raw_form)
        self._description = lru_cache(maxsize=1024)(self._describe)

    def encode(
        self, outputs: Answer, index: BatchIndex, options: ReplyOptions, body_ids: Sequence[str | None]
    ) -> Replies:
        signature, outputs, options = self._as_tensors(outputs, options)
        # Each column has a part of every reply.
        columns: list[Sequence[Buffer]] = [[_id_field(id) for id in body_ids]]
        tensors = []
        for name, _ in options.outputs:
            array, spec = outputs[name], signature.reply_outputs[name]
            tensors.append((name, spec.datatype.wire_name, array.shape, spec.batch_axis))
            raws = [
                write_binary(own, spec.datatype) for own in scatter(array, index, spec.batch_axis).values()
            ]
            columns += [[field_start(_RAW_OUTPUTS, len(raw)) for raw in raws], raws]
        row_counts = [None if options.is_single else end - start for _, start, end in index]
        descriptions = {rows: self._description(rows, *tensors) for rows in set(row_counts)}
        bodies = list(map(b"".join, zip(map(descriptions.__getitem__, row_counts), *columns, strict=True)))
        return Replies([b""] * len(bodies), bodies)

    def is_binary(self, options: ReplyOptions, output_name: str) -> bool:
        return not options.class_counts

    @staticmethod
    def _address_in(message: Any) -> Address:
        return Address(message.model_name, message.model_version, message.id)

    def _decode_exact(self, https: Sequence[HttpRequest]) -> list[tuple[Request, ReplyOptions]]:
        decoded = []
        for http in https:
            message, raws = _parse_request(http.body)
            heads = list(map(_Input.SerializeToString, message.inputs))
            if len(heads) != len(raws) or max(map(len, heads)) > _LONGEST_REMEMBERED_BYTES:
                raise NotExact
            layout, shapes, nbytes = self._raw_form(*heads)
            if list(map(len, raws)) != nbytes:
                raise NotExact
            inputs: dict[str, Values] = {
                name: raw if isinstance(raw, bytes) else self._view(name, shapes[name], raw)
                for name, raw in zip(shapes, raws, strict=True)
            }
            decoded.append(self._with_options(http, _all_but_inputs(message), inputs, layout))
        return decoded

    def _view(self, name: str, shape: Shape, raw: Buffer) -> Values:
        return np.ndarray(shape, self.signature.inputs[name].datatype.dtype, raw)

    def _work_out_raw_form(self, *heads: bytes) -> _RawForm:
        shapes, nbytes = {}, []
        for tensor in map(_Input.FromString, heads):
            datatype, shape = self.signature.inputs[tensor.name].datatype, tuple(tensor.shape)
            needs_checking = datatype.is_string or datatype.name == "bool" or min(shape, default=1) < 1
            is_plain = not tensor.parameters and not tensor.contents.ListFields()
            if (
                needs_checking
                or not is_plain
                or tensor.datatype != datatype.wire_name
                or tensor.name in shapes
            ):
                raise NotExact
            shapes[tensor.name] = shape
            nbytes.append(math.prod(shape) * datatype.dtype.itemsize)
        shapes = fit_columns(self.signature, shapes)
        return _RawForm(layout_of(self.signature, *shapes.items()), shapes, nbytes)

    def _decode_any(self, http: HttpRequest) -> tuple[Request, ReplyOptions]:
        message, raws = _parse_request(http.body)
        arrays = read_inputs(self.signature, _read_tensors(message.inputs, raws), b"", self.decoder)
        return self._with_options(http, _all_but_inputs(message), *convert_inputs(self.signature, arrays))

    def _describe(self, rows: int | None, *tensors: tuple[str, str, Shape, int]) -> bytes:
        """A reply without its id and its values. `rows` is None for a single example."""
        reply = _Response(model_name=self.signature.name, model_version=self.signature.version)
        for name, wire_name, batch_shape, axis in tensors:
            shape = (*batch_shape[:axis], *([] if rows is None else [rows]), *batch_shape[axis + 1 :])
            reply.outputs.add(name=name, datatype=wire_name, shape=shape)
        return bytes(reply.SerializeToString())


def _id_field(id: str | None) -> bytes:
    return field_start(_ID, len(text := id.encode())) + text if id else b""


def _parse_request(body: Buffer) -> tuple[Any, Sequence[Buffer]]:
    """The message, and its raw tensors. Those of a large one are views of the body."""
    if len(body) <= QUICK_JSON_BYTES:
        message = parse(_Request, body)
        return message, message.raw_input_contents[:]
    fields = outer_fields(body)
    rest = b"".join([each.whole for each in fields if each.number != _RAW_INPUTS])
    return parse(_Request, rest), [each.value for each in fields if each.number == _RAW_INPUTS]


def _all_but_inputs(message: Any) -> InferRequest[Any]:
    outputs = [RequestedOutput(each.name, _read_parameters(each)) for each in message.outputs]
    request: InferRequest[Any] = InferRequest([], outputs, message.id or None, _read_parameters(message))
    check_text_fields(request)
    return request


def _read_parameters(owner: Any) -> dict[str, Any] | None:
    """One with no value is like JSON's null."""
    if not (parameters := owner.parameters):
        return None
    return {name: value for name in parameters for _, value in parameters[name].ListFields()}


def _read_tensors(inputs: Sequence[Any], raws: Sequence[Buffer]) -> list[Tensor[Any]]:
    """The raw entries belong, in order, to the inputs that have no typed contents."""
    tensors = []
    for each in inputs:
        parameters = _read_parameters(each) or {}
        parameters.pop("binary_data_size", None)  # some clients leave it in, from HTTP
        tensors.append(Tensor(each.name, each.datatype, tuple(each.shape), _typed_values(each), parameters))
    untyped = [tensor for tensor in tensors if tensor.data is None]
    if len(raws) < len(untyped):  # an empty list of contents can't be told from none
        for tensor in untyped:
            if 0 in tensor.shape or "shared_memory_region" in (tensor.parameters or {}):
                tensor.data = b""
        untyped = [tensor for tensor in untyped if tensor.data is None]
    if len(raws) != len(untyped):
        raise InvalidArgument(
            f"The request has {len(raws)} raw_input_contents, but {len(untyped)} inputs without contents: "
            f"{brief([tensor.name for tensor in untyped])}."
        )
    for tensor, raw in zip(untyped, raws, strict=True):
        tensor.data = raw
    return tensors


def _typed_values(tensor: Any) -> Any:
    for field, _ in (given := tensor.contents.ListFields()):
        if tensor.datatype in WIRE_DATATYPES and field.name != _CONTENTS.get(tensor.datatype):
            raise InvalidArgument(
                f"Input {brief(tensor.name)} has {field.name}, but {tensor.datatype} values go in "
                f"{_CONTENTS.get(tensor.datatype, 'raw_input_contents')}."
            )
    if not given:
        return None
    return list(given[0][1]) if tensor.datatype == "BYTES" else np.array(given[0][1])
