"""Infer in the Open Inference Protocol (v2)."""

import math
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from unbatch.api.http.messages import Body, HttpRequest
from unbatch.api.protocols.codec import JSON_LENGTH, Codec
from unbatch.api.protocols.options import check_unknown_keys
from unbatch.api.protocols.v2_replies import ReplyOptions, ReplyWriter
from unbatch.batching.unbatch import Outputs
from unbatch.core.rows import BatchIndex
from unbatch.models.request import Layout, Request, Values
from unbatch.models.signature import Signature
from unbatch.models.validation import convert_inputs
from unbatch_client.errors import InvalidArgument, brief
from unbatch_client.wire.codec import (
    JSON_LENGTH_HEADER,
    Buffer,
    Decoder,
    InferRequest,
    Tensor,
    cut,
    read_binary,
)
from unbatch_client.wire.datatypes import Array
from unbatch_client.wire.values import PACKING_ERRORS, convert

_EXTENSIONS_WE_LACK = {"classification": "classification", "shared_memory_region": "shared memory"}
_declaration = attrgetter("name", "datatype", "shape")


class V2(Codec[ReplyOptions]):
    def __init__(self, signature: Signature, decoder: Decoder) -> None:
        super().__init__(signature, decoder)
        self._writer = ReplyWriter(signature)
        self._all_outputs = {
            binary: tuple((name, binary) for name in signature.reply_outputs) for binary in (False, True)
        }

    def decode(self, http: HttpRequest) -> tuple[Request, ReplyOptions]:
        text: Buffer = http.body
        binary: Buffer = b""
        if JSON_LENGTH in http.headers:
            text, binary = cut(http.body, http.header_number(JSON_LENGTH) or 0)
            if not text:
                inputs, layout = convert_inputs(self.signature, self._raw_input(binary))
                return self._request(http, inputs, layout, None), ReplyOptions(self._all_outputs[True], False)

        message, as_parsed = self.decoder.request(text)
        if as_parsed is not None:
            check_unknown_keys(self.signature, as_parsed, InferRequest.__struct_fields__)
        inputs, layout = (as_parsed is None and self._pack(message.inputs, binary)) or convert_inputs(
            self.signature, self.decoder.arrays("Input", message.inputs, binary)
        )
        parameters, wants_binary = message.parameters, False
        if parameters and "binary_data_output" in parameters:
            wants_binary = _flag("binary_data_output", parameters.pop("binary_data_output"))
        request = self._request(http, inputs, layout, parameters, message.id)
        outputs = (
            self._requested_outputs(message, wants_binary)
            if message.outputs
            else self._all_outputs[wants_binary]
        )
        return request, ReplyOptions(outputs, layout.is_single)

    def encode(
        self, outputs: Outputs, index: BatchIndex, options: ReplyOptions, body_ids: Sequence[str | None]
    ) -> list[tuple[bytes, Body]]:
        return self._writer.write(outputs, index, options, body_ids)

    def is_binary(self, options: ReplyOptions, output_name: str) -> bool:
        return (output_name, False) not in options.outputs

    def _pack(self, tensors: list[Tensor[Any]], binary: Buffer) -> tuple[dict[str, Values], Layout] | None:
        """The inputs as bytes, if they are numbers that fit the model as they are."""
        packing = self._packing(*map(_declaration, tensors))
        if packing is None:
            return None
        inputs: dict[str, Values] = {}
        offset = 0
        for tensor, pack, nbytes in zip(tensors, packing.packers, packing.sizes_bytes):  # noqa: B905
            if not tensor.parameters:
                try:
                    inputs[tensor.name] = pack(*tensor.data)  # type: ignore[misc]
                except PACKING_ERRORS:
                    return None
            elif (
                tensor.parameters == {"binary_data_size": nbytes}
                and type(binary) is bytes
                and not tensor.data
            ):
                inputs[tensor.name] = binary[offset : (offset := offset + nbytes)]
            else:
                return None
        return (inputs, packing.layout) if offset == len(binary) else None

    def _requested_outputs(self, message: InferRequest[Any], binary: bool) -> tuple[tuple[str, bool], ...]:
        signature, outputs = self.signature, {}
        for output in message.outputs or ():
            if output.name not in signature.reply_outputs:
                known = ", ".join(signature.reply_outputs)
                raise InvalidArgument(
                    f"There is no output {brief(output.name)}. Model {signature.name!r} gives {known}."
                )
            parameters = output.parameters or {}
            for parameter, extension in _EXTENSIONS_WE_LACK.items():
                if parameters.get(parameter):
                    raise InvalidArgument(
                        f"Output {output.name!r} uses the {extension} extension, which is not supported."
                    )
            outputs[output.name] = _flag("binary_data", parameters.get("binary_data", binary))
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


def _flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InvalidArgument(f"Parameter {name!r} is {brief(value)}, but must be true or false.")
    return value
