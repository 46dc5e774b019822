"""Infer in the Open Inference Protocol (v2)."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from types import GenericAlias
from typing import Any, Literal

import msgspec
import numpy as np

from unbatch.api.http.messages import HttpRequest, Replies
from unbatch.api.protocols.classification import class_counts, classified
from unbatch.api.protocols.codec import JSON_LENGTH, Codec
from unbatch.api.protocols.options import check_unknown_keys
from unbatch.api.protocols.packing import NotExact, Packing, pack_each, value_type
from unbatch.api.protocols.parsed import ParsedRequests
from unbatch.api.protocols.v2_inputs import read_inputs
from unbatch.api.protocols.v2_replies import ReplyOptions, ReplyWriter
from unbatch.batching.unbatch import Answer
from unbatch.batching.uneven import padded, with_unlisted_lengths
from unbatch.core.rows import BatchIndex
from unbatch.models.request import Layout, Request, Values
from unbatch.models.signature import Signature
from unbatch.models.validation import convert_inputs
from unbatch_client.errors import InvalidArgument, brief
from unbatch_client.wire.assumed_types import ASSUMED_TYPES_HEADER, types_digest
from unbatch_client.wire.codec import (
    JSON_LENGTH_HEADER,
    MAX_FIELD_CHARS,
    Buffer,
    Decoder,
    InferRequest,
    cut,
    read_binary,
    read_request,
)
from unbatch_client.wire.datatypes import Array
from unbatch_client.wire.json_text import parse_json
from unbatch_client.wire.values import convert

_ASSUMED_TYPES = ASSUMED_TYPES_HEADER.lower().encode()
_WANTS_BINARY = "binary_data_output"
_input_name = operator.attrgetter("input_name")


class _InputParameters(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    binary_data_size: int | None = None
    # MLServer's clients send these with every input.
    content_type: Literal["np", "str"] | None = None
    headers: None = None

    @property
    def is_binary(self) -> bool:
        return self.binary_data_size is not None


class V2(Codec[ReplyOptions]):
    def __init__(self, signature: Signature, decoder: Decoder) -> None:
        super().__init__(signature, decoder)
        self._writer = ReplyWriter(signature)
        self._parse_exact = _prepare_parser(signature)
        # For a request that names no outputs: by whether it wants bytes, then by whether it is single.
        self._usual_options = [
            [
                ReplyOptions(tuple((name, binary) for name in signature.reply_outputs), single)
                for single in (False, True)
            ]
            for binary in (False, True)
        ]

    def encode(
        self, outputs: Answer, index: BatchIndex, options: ReplyOptions, body_ids: Sequence[str | None]
    ) -> Replies:
        signature, tensors, options = self._as_tensors(outputs, options)
        writer = self._writer if signature is self.signature else ReplyWriter(signature)
        return writer.write(tensors, index, options, body_ids)

    def _as_tensors(self, outputs: Answer, options: ReplyOptions) -> tuple[Signature, Answer, ReplyOptions]:
        """The outputs as they go out, with a signature and options that agree with them."""
        signature = self.signature
        if options.class_counts:
            signature, outputs = classified(signature, outputs, options.class_counts)
        tensors = padded(self.signature, outputs)
        if len(tensors) > len(outputs):  # the request was split, and its batches gave different sizes
            signature, options = with_unlisted_lengths(signature, tensors), options.with_lengths(tensors)
        return signature, tensors, options

    def is_binary(self, options: ReplyOptions, output_name: str) -> bool:
        return (output_name, False) not in options.outputs and not options.class_counts

    def needs_padding(self, options: ReplyOptions) -> bool:
        return True

    def _decode_exact(self, https: Sequence[HttpRequest]) -> Iterable[tuple[Request, ReplyOptions]]:
        texts: Sequence[Buffer] = [http.body for http in https if JSON_LENGTH not in http.headers]
        binaries: Sequence[Buffer] = ()
        if len(texts) < len(https):
            texts, binaries = zip(*map(_text_and_binary, https), strict=True)
        if len(texts[0]) > MAX_FIELD_CHARS:  # a field may be too long. So much text never comes with others.
            raise NotExact
        messages = list(map(self._parse_exact, texts))
        tensors = _by_input(messages)
        if not (tensors or binaries):  # only binary data gives the inputs' order a meaning
            for message in messages:
                message.inputs.sort(key=_input_name)
            tensors = _by_input(messages)
        if not tensors:
            raise NotExact
        inputs, layouts = self._pack(tensors, binaries)
        choosy = [each for each in messages if each.outputs or _WANTS_BINARY in (each.parameters or ())]
        if choosy or layouts.count(layouts[0]) < len(layouts):
            options = list(map(self._read_options, messages, layouts))
        else:
            options = [self._usual_options[False][layouts[0].is_single]] * len(layouts)
        parameters, ids = [each.parameters for each in messages], [each.id for each in messages]
        return ParsedRequests(self._request, https, inputs, layouts, parameters, options, ids, messages)

    def _pack(
        self, tensors: dict[str, list[Any]], binaries: Sequence[Buffer]
    ) -> tuple[dict[str, list[Values]], list[Layout]]:
        """Each input's values, and the layouts, by request. `binaries` is empty if all are plain JSON."""
        shapes = {name: [tensor.shape for tensor in column] for name, column in tensors.items()}
        packings, inputs = self._packings.of_each(False, shapes), {}
        for name, column in tensors.items():
            if binaries:
                values, binaries = zip(*map(self._take, column, packings, binaries), strict=True)
                inputs[name] = list(values)
                continue
            flats = [each.data for each in column if not (each.parameters and each.parameters.is_binary)]
            if len(flats) < len(column):
                raise NotExact
            inputs[name] = pack_each(packings, name, flats)
        if any(binaries):
            raise NotExact  # bytes are left over
        return inputs, [packing.layout for packing in packings]

    def _take(self, tensor: Any, packing: Packing, binary: Buffer) -> tuple[Values, Buffer]:
        """One input's values, and what is left of the body's binary part."""
        name = tensor.input_name
        if not (tensor.parameters and tensor.parameters.is_binary):
            return packing.packers[name](*tensor.data), binary
        datatype, nbytes = self.signature.inputs[name].datatype, packing.nbytes[name]
        raw = binary[:nbytes]
        is_whole = len(raw) == nbytes == tensor.parameters.binary_data_size
        if not is_whole or tensor.datatype != datatype.wire_name or tensor.data:
            raise NotExact
        values = raw if isinstance(raw, bytes) else np.ndarray(packing.shapes[name], datatype.dtype, raw)
        return values, binary[nbytes:]

    def _decode_any(self, http: HttpRequest) -> tuple[Request, ReplyOptions]:
        if _ASSUMED_TYPES in http.headers:
            self._check_assumed_types(http.headers[_ASSUMED_TYPES])
        text, binary = _text_and_binary(http)
        if http.header_number(JSON_LENGTH) == 0:
            inputs, layout = convert_inputs(self.signature, self._raw_input(binary))
            return self._request(http, inputs, layout, None), self._usual_options[True][False]
        parsed = parse_json(text, self.decoder.max_json_depth)
        message = read_request(parsed)
        check_unknown_keys(self.signature, parsed, InferRequest.__struct_fields__)
        arrays = read_inputs(self.signature, message.inputs, binary, self.decoder)
        return self._with_options(http, message, *convert_inputs(self.signature, arrays))

    def _check_assumed_types(self, digest: bytes) -> None:
        """The quick way needn't ask, as it takes no values that were rounded to another type."""
        types = {name: spec.datatype for name, spec in self.signature.request_inputs.items()}
        if digest.rstrip() != types_digest(types).encode():
            raise InvalidArgument(
                f"{ASSUMED_TYPES_HEADER} doesn't match model {self.signature.name!r}, "
                "which may have been reloaded. Fetch its metadata again."
            )

    def _with_options(
        self, http: HttpRequest, message: InferRequest[Any], inputs: dict[str, Values], layout: Layout
    ) -> tuple[Request, ReplyOptions]:
        options = self._read_options(message, layout)
        return self._request(http, inputs, layout, message.parameters, message.id), options

    def _read_options(self, message: InferRequest[Any], layout: Layout) -> ReplyOptions:
        """It takes its own out of the message's parameters."""
        parameters, wants_binary = message.parameters, False
        if parameters and _WANTS_BINARY in parameters:
            wants_binary = _flag(_WANTS_BINARY, parameters.pop(_WANTS_BINARY))
        if not message.outputs:
            return self._usual_options[wants_binary][layout.is_single]
        outputs = self._requested_outputs(message, wants_binary)
        return ReplyOptions(outputs, layout.is_single, class_counts(self.signature, message.outputs))

    def _requested_outputs(self, message: InferRequest[Any], binary: bool) -> tuple[tuple[str, bool], ...]:
        signature, outputs = self.signature, {}
        for output in message.outputs or ():
            if output.name not in signature.reply_outputs:
                known = ", ".join(signature.reply_outputs)
                raise InvalidArgument(
                    f"There is no output {brief(output.name)}. Model {signature.name!r} gives {known}."
                )
            parameters = output.parameters or {}
            if parameters.get("shared_memory_region"):
                raise InvalidArgument(
                    f"Output {output.name!r} uses the shared memory extension, which is not supported."
                )
            outputs[output.name] = _flag("binary_data", parameters.get("binary_data"), binary)
        # Without its lengths, a padded output can't be told from its padding.
        for name in signature.varying_outputs:
            if name in outputs:
                outputs.setdefault(f"{name}_lengths", outputs[name])
        return tuple(outputs.items())

    def _raw_input(self, body: Buffer) -> dict[str, Array]:
        """A body with no JSON is one row of the model's only input."""
        (name, spec), *others = self.signature.inputs.items()
        if others or len(spec.dim_names) > 1:
            raise InvalidArgument(
                f"{JSON_LENGTH_HEADER} is 0, which needs a model with one input "
                "and at most one named dimension."
            )
        try:
            if spec.datatype.is_string:
                return {name: convert(bytes(body), spec.datatype).reshape(spec.shape(1, {}, 1))}
            step_bytes = math.prod(spec.row_shape({}, 1)) * spec.datatype.dtype.itemsize
            return {
                name: read_binary(body, spec.datatype, spec.shape(1, {}, len(body) // max(step_bytes, 1)))
            }
        except ValueError as error:
            raise InvalidArgument(f"Input {name!r} {error}.") from None


def _prepare_parser(signature: Signature) -> Callable[[Buffer], Any]:
    """A parser that takes only this model's inputs, with flat data of the right type."""
    tensor_types = []
    for name, spec in signature.inputs.items():
        # JSON's numbers are doubles whatever they are called, and that is what NumPy makes by default.
        wire_names = (
            (spec.datatype.wire_name, "FP64") if spec.datatype.is_float else (spec.datatype.wire_name,)
        )
        fields: list[Any] = [
            ("datatype", Literal[wire_names]),
            ("shape", tuple[int, ...]),
            ("data", GenericAlias(tuple, (value_type(spec.datatype), ...)) | None, None),
            ("parameters", _InputParameters | None, None),
        ]
        known = {"input_name": name}
        tensor_types.append(
            msgspec.defstruct(
                "Input",
                fields,
                namespace=known,
                tag_field="name",
                tag=name,
                gc=False,
                forbid_unknown_fields=True,
            )
        )
    inputs = GenericAlias(list, functools.reduce(operator.or_, tensor_types))
    request_type = msgspec.defstruct(
        "Request", [("inputs", inputs)], bases=(InferRequest,), gc=False, forbid_unknown_fields=True
    )
    return msgspec.json.Decoder(request_type).decode


def _by_input(messages: Sequence[Any]) -> dict[str, list[Any]]:
    """Each input's tensor in every message. Empty unless all list the same inputs, once each and in order."""
    count, columns = len(messages[0].inputs), {}
    if [message for message in messages if len(message.inputs) != count]:
        return {}
    for at, first in enumerate(messages[0].inputs):
        kind = type(first)
        column = [each for message in messages if type(each := message.inputs[at]) is kind]
        if len(column) == len(messages):
            columns[first.input_name] = column
    return columns if len(columns) == count else {}


def _text_and_binary(http: HttpRequest) -> tuple[Buffer, Buffer]:
    json_length = http.header_number(JSON_LENGTH)
    return (http.body, b"") if json_length is None else cut(http.body, json_length)


def _flag(name: str, value: object, default: bool = False) -> bool:
    if not isinstance(value, bool | None):
        raise InvalidArgument(f"Parameter {name!r} is {brief(value)}, but must be true or false.")
    return default if value is None else value
