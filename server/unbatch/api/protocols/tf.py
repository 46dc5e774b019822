"""Predict in TF Serving's REST API, which is also KServe's v1.

The row form, {"instances": [ROW, ...]}, is answered with {"predictions": [ROW, ...]}. The column
form, {"inputs": TENSORS}, is answered with {"outputs": TENSORS}. A lone tensor goes without its name.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from unbatch.api.http.messages import JSON_TYPE, Body, HttpRequest
from unbatch.api.protocols.codec import JSON_LENGTH, Codec, refuse_binary
from unbatch.api.protocols.json_values import template_text, unpadded_rows
from unbatch.api.protocols.options import check_unknown_keys
from unbatch.api.protocols.tf_instances import by_name, columns_of, read_columns, read_instances
from unbatch.api.protocols.tf_values import flatten, tensor_rows, tensor_text
from unbatch.batching.unbatch import Outputs
from unbatch.core.rows import BatchIndex, scatter, unstack_along
from unbatch.models.request import Layout, Request, Values
from unbatch.models.signature import Signature
from unbatch.models.validation import convert_inputs
from unbatch_client.errors import InvalidArgument, brief
from unbatch_client.wire.codec import Decoder, Parameter
from unbatch_client.wire.json_text import PARSE_ERRORS, json_type, parse_object
from unbatch_client.wire.values import PACKING_ERRORS

SIGNATURE_NAME = "serving_default"  # every model has just the one

# With no true, false or null, any number that a packer takes means what it says.
_PlainValues = json_type(int | float | str, depth=7)


class _Message(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    instances: _PlainValues = msgspec.UNSET  # type: ignore[valid-type]
    inputs: _PlainValues = msgspec.UNSET  # type: ignore[valid-type]
    parameters: dict[str, Parameter] | None = None
    signature_name: str | None = None


_parse_plain = msgspec.json.Decoder(_Message).decode


class ReplyOptions(msgspec.Struct, frozen=True, gc=False):
    in_rows: bool
    is_single: bool


class Predict(Codec[ReplyOptions]):
    def __init__(self, signature: Signature, decoder: Decoder) -> None:
        super().__init__(signature, decoder)
        self._has_rows_first = not any(spec.batch_axis for spec in signature.inputs.values())
        fields = [template_text(name) + b":%b" for name in signature.reply_outputs]
        self._outputs_template = b"{" + b",".join(fields) + b"}" if len(fields) > 1 else b"%b"

    def decode(self, http: HttpRequest) -> tuple[Request, ReplyOptions]:
        signature = self.signature
        if JSON_LENGTH in http.headers:
            refuse_binary(http)
        try:
            message, is_plain = _parse_plain(http.body), True
        except PARSE_ERRORS:
            message, is_plain = self._parse_any(http), False
        instances, in_rows = message.instances, message.inputs is msgspec.UNSET
        if in_rows == (instances is msgspec.UNSET):
            keys = list(parse_object(http.body, self.decoder.max_json_depth))
            raise InvalidArgument(
                "The body needs either 'instances' (a list of rows) or 'inputs' (whole tensors), "
                f"but has {brief(keys)}."
            )
        if message.signature_name and message.signature_name != SIGNATURE_NAME:
            raise InvalidArgument(
                f"There is no signature {brief(message.signature_name)}. A model has only {SIGNATURE_NAME}."
            )

        columns = columns_of(signature, instances) if in_rows else by_name(signature, message.inputs)
        packed = self._pack(columns, len(instances) if in_rows else None) if is_plain else None
        if packed:
            inputs, layout = packed
        else:
            arrays = read_columns(signature, columns, self.decoder)
            inputs, layout = convert_inputs(
                signature, read_instances(signature, instances, arrays) if in_rows else arrays
            )
        return self._request(http, inputs, layout, message.parameters), ReplyOptions(
            in_rows, layout.is_single
        )

    def encode(
        self, outputs: Outputs, index: BatchIndex, options: ReplyOptions, body_ids: Sequence[str | None]
    ) -> list[tuple[bytes, Body]]:
        signature, names = self.signature, self.signature.reply_outputs
        if options.in_rows:
            columns = [tensor_rows(name, unpadded_rows(signature, outputs, name)) for name in names]
            rows = scatter(self._join_outputs(columns), index).values()
            return [(JSON_TYPE, b'{"predictions":[%b]}' % b",".join(own)) for own in rows]
        columns = [self._tensor_texts(name, outputs, index, options.is_single) for name in names]
        return [(JSON_TYPE, b'{"outputs":%b}' % text) for text in self._join_outputs(columns)]

    def _parse_any(self, http: HttpRequest) -> _Message:
        """Slower, but it reads any JSON, and explains what is wrong with it."""
        fields, message = _Message.__struct_fields__, parse_object(http.body, self.decoder.max_json_depth)
        check_unknown_keys(self.signature, message, fields)
        if not isinstance(parameters := message.get("parameters") or {}, dict):
            raise InvalidArgument(f"'parameters' is {brief(parameters)}, but must be an object.")
        return _Message(**{key: message[key] for key in fields if key in message})

    def _pack(
        self, columns: dict[str, Any], instances: int | None
    ) -> tuple[dict[str, Values], Layout] | None:
        """The inputs as bytes, if they are numbers that fit the model as they are."""
        declared, numbers = [], []
        try:
            for name, values in columns.items():
                shape, flat = flatten(values)
                declared.append((name, None, shape))
                numbers.append(flat)
            if not (packing := self._packing(*declared)):
                return None
            inputs: dict[str, Values] = {}
            for name, pack, flat in zip(columns, packing.packers, numbers):  # noqa: B905
                inputs[name] = pack(*flat)
        except (ValueError, *PACKING_ERRORS):
            return None
        layout = packing.layout
        is_as_sent = instances is None or (
            layout.rows == instances and self._has_rows_first and not layout.is_single
        )
        return (inputs, layout) if is_as_sent else None

    def _tensor_texts(self, name: str, outputs: Outputs, index: BatchIndex, is_single: bool) -> list[bytes]:
        """Each request's whole tensor."""
        array, axis = outputs[name], self.signature.reply_outputs[name].batch_axis
        if axis or len(index) == 1:  # its rows don't lie end to end, or needn't be cut
            pieces = scatter(array, index, axis).values()
            return [tensor_text(name, unstack_along(own, axis)[0] if is_single else own) for own in pieces]
        rows = tensor_rows(name, array)
        return rows if is_single else [b"[%b]" % b",".join(own) for own in scatter(rows, index).values()]

    def _join_outputs(self, columns: list[list[bytes]]) -> list[bytes]:
        return list(map(self._outputs_template.__mod__, zip(*columns, strict=True)))
