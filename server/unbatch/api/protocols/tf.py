"""Predict in TF Serving's REST API, which is also KServe's v1.

The row form, {"instances": [ROW, ...]}, is answered with {"predictions": [ROW, ...]}. The column
form, {"inputs": TENSORS}, is answered with {"outputs": TENSORS}. A lone tensor goes without its name.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from types import GenericAlias
from typing import Any

import msgspec
from msgspec import UNSET
from msgspec.structs import astuple

from unbatch.api.http.messages import HttpRequest, Replies, json_replies
from unbatch.api.protocols.codec import JSON_LENGTH, Codec, refuse_binary
from unbatch.api.protocols.json_values import joined_by_request, template_text, unpadded_rows
from unbatch.api.protocols.options import check_unknown_keys
from unbatch.api.protocols.packing import NotExact, value_type
from unbatch.api.protocols.parsed import ParsedRequests
from unbatch.api.protocols.tf_columns import ColumnPacker, NestedColumns, cell_defaults
from unbatch.api.protocols.tf_instances import bare_json_values
from unbatch.api.protocols.tf_request import read_request
from unbatch.api.protocols.tf_values import tensor_rows, tensor_text
from unbatch.batching.unbatch import Answer
from unbatch.batching.uneven import padded
from unbatch.core.rows import BatchIndex, index_rows, scatter, unstack_along
from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec
from unbatch_client.errors import InvalidArgument, brief
from unbatch_client.wire.codec import Buffer, Decoder, Parameters
from unbatch_client.wire.json_text import LEAST_JSON_DEPTH, json_type, parse_object

SIGNATURE_NAME = "serving_default"  # every model has just the one, so a request may call it anything

_JSON_VALUE_DEPTH = LEAST_JSON_DEPTH - 3  # in a record, in the instances, in the body
_KEYS = ("instances", "inputs", "parameters", "signature_name")


class ReplyOptions(msgspec.Struct, frozen=True, gc=False):
    in_rows: bool
    is_single: bool


class Predict(Codec[ReplyOptions]):
    def __init__(self, signature: Signature, decoder: Decoder) -> None:
        super().__init__(signature, decoder)
        self._parse_exact = _prepare_parser(signature)
        self._packer = ColumnPacker(signature, self._packings)
        first, *others = signature.reply_outputs.values()
        self._has_one_plain_output = not (
            others or first.batch_axis or first.dim_names or signature.output_sizes_are_hints
        )
        fields = [template_text(name) + b":%b" for name in signature.reply_outputs]
        self._outputs_template = b"{" + b",".join(fields) + b"}"

    def encode(
        self, outputs: Answer, index: BatchIndex, options: ReplyOptions, body_ids: Sequence[str | None]
    ) -> Replies:
        signature, names = self.signature, self.signature.reply_outputs
        # One request's only tensor reads the same whether or not it is cut into rows.
        is_one_tensor = len(index) == 1 and self._has_one_plain_output
        if options.in_rows and not options.is_single and not is_one_tensor:
            columns = [tensor_rows(name, unpadded_rows(signature, outputs, name)) for name in names]
            rows = joined_by_request(self._join_outputs(columns), index)
            return json_replies([b'{"predictions":[%b]}' % own for own in rows])
        outputs = padded(signature, outputs)
        if len(outputs) > len(names):  # with the lengths that one request's rows of different shapes bring
            fields = {name: msgspec.Raw(tensor_text(name, array)) for name, array in outputs.items()}
            return json_replies([msgspec.json.encode({"outputs": fields})])
        columns = [self._tensor_texts(name, outputs, index, options.is_single) for name in names]
        template = b'{"predictions":%b}' if options.in_rows else b'{"outputs":%b}'
        return json_replies([template % text for text in self._join_outputs(columns)])

    def needs_padding(self, options: ReplyOptions) -> bool:
        return not options.in_rows

    def _decode_exact(self, https: Sequence[HttpRequest]) -> Iterable[tuple[Request, ReplyOptions]]:
        messages = [self._parse_exact(http.body) for http in https if JSON_LENGTH not in http.headers]
        in_rows = messages[0].inputs is UNSET
        if in_rows:
            tensors = [
                message.instances for message in messages if message.inputs is UNSET and message.instances
            ]
        else:
            tensors = [message.inputs for message in messages if message.instances is UNSET]
        if len(tensors) < len(https):
            raise NotExact

        columns, parameters = list(self._columns(tensors, in_rows)), [each.parameters for each in messages]
        try:
            return self._pack(https, columns, parameters, in_rows)
        except ValueError:
            if len(https) > 1 or not in_rows or not self.signature.input_dims:
                raise
        make = partial(self._request, https[0], parameters=parameters[0])
        request = self._packer.pack_mixed(columns, self.decoder, make)
        return [(request, self._options(in_rows))]

    def _pack(
        self,
        https: Sequence[HttpRequest],
        columns: NestedColumns,
        parameters: Sequence[dict[str, Any] | None],
        in_rows: bool = True,
    ) -> ParsedRequests:
        inputs, layouts = self._packer.pack(columns, in_rows)
        options, no_ids = [self._options(in_rows)] * len(https), [None] * len(https)
        return ParsedRequests(self._request, https, inputs, layouts, parameters, options, no_ids, columns)

    def _options(self, in_rows: bool) -> ReplyOptions:
        return ReplyOptions(in_rows, is_single=False)

    def _columns(self, tensors: list[Any], in_rows: bool) -> Iterable[tuple[str, Sequence[Any]]]:
        """Each input's name, with its nested values in each request."""
        signature, main = self.signature, self.signature.main_input or ""
        if in_rows and len(signature.inputs) == len(signature.json_inputs) == 1:
            self.decoder.check_string_count(max(map(len, tensors)))
            return [(main, [bare_json_values(signature, main, rows) for rows in tensors])]
        first = tensors[0][0] if in_rows else tensors[0]
        if not isinstance(first, msgspec.Struct | tuple):
            return [(main, tensors)]
        # All the requests' rows are turned into columns at once, and those are cut by request.
        records = list(chain.from_iterable(tensors)) if in_rows else tensors
        columns: Iterable[Any] = zip(
            *(records if type(first) is tuple else map(astuple, records)), strict=True
        )
        if in_rows:
            columns = _cut_each(columns, list(map(len, tensors)))
        return zip(signature.inputs, columns, strict=True)

    def _decode_any(self, http: HttpRequest) -> tuple[Request, ReplyOptions]:
        refuse_binary(http)
        signature, message = self.signature, parse_object(http.body, self.decoder.max_json_depth)
        in_rows = "instances" in message
        if in_rows == ("inputs" in message):
            raise InvalidArgument(
                "The body needs either 'instances' (a list of rows) or 'inputs' (whole tensors), "
                f"but has {brief(list(message))}."
            )
        if not isinstance(name := message.get("signature_name"), str | None):
            raise InvalidArgument(f"'signature_name' is {brief(name)}, but must be a string.")
        if not isinstance(parameters := message.get("parameters") or {}, dict):
            raise InvalidArgument(f"'parameters' is {brief(parameters)}, but must be an object.")
        check_unknown_keys(signature, message, _KEYS)

        make = partial(self._request, http, parameters=parameters)
        request = read_request(signature, message, self.decoder, make)
        return request, ReplyOptions(in_rows, request.layout.is_single)

    def _tensor_texts(self, name: str, outputs: Answer, index: BatchIndex, is_single: bool) -> list[bytes]:
        """Each request's whole tensor."""
        array, axis = outputs[name], self.signature.reply_outputs[name].batch_axis
        if axis or len(index) == 1:  # its rows don't lie end to end, or needn't be cut
            pieces = scatter(array, index, axis).values()
            return [tensor_text(name, unstack_along(own, axis)[0] if is_single else own) for own in pieces]
        rows = tensor_rows(name, array)
        return rows if is_single else [b"[%b]" % own for own in joined_by_request(rows, index)]

    def _join_outputs(self, columns: list[list[bytes]]) -> list[bytes]:
        if len(columns) == 1:
            return columns[0]
        return list(map(self._outputs_template.__mod__, zip(*columns, strict=True)))


def _cut_each(columns: Iterable[Sequence[Any]], row_counts: list[int]) -> list[list[Any]]:
    """Each column's cells, by request."""
    if max(row_counts) == 1:
        return [list(zip(cells, strict=True)) for cells in columns]
    index = index_rows(range(len(row_counts)), row_counts)
    return [list(scatter(cells, index).values()) for cells in columns]


def _prepare_parser(signature: Signature) -> Callable[[Buffer], Any]:
    """A parser that takes only this model's inputs, nested as deeply as they should be."""

    def values_type(batch_axes: int) -> Any:
        types = {name: _nested(_row_type(spec), batch_axes) for name, spec in signature.inputs.items()}
        nullable = {} if batch_axes else cell_defaults(signature)
        row_types = {name: kind | None if name in nullable else kind for name, kind in types.items()}
        # An input's name needn't be one that Python allows.
        json_names = {f"input_{at}": name for at, name in enumerate(types)}
        fields: list[Any] = [
            (field, row_types[name], *[None] * (name in nullable)) for field, name in json_names.items()
        ]
        named = msgspec.defstruct(
            "Named", fields, rename=json_names, gc=False, kw_only=True, forbid_unknown_fields=True
        )
        if signature.main_input in signature.json_inputs:  # a bare value may be an object too
            return types[signature.main_input] if len(types) == 1 else named
        if signature.main_input is not None:
            return named | types[signature.main_input]
        return named if batch_axes else named | GenericAlias(tuple, tuple(row_types.values()))

    has_rows_first = not any(spec.batch_axis for spec in signature.inputs.values())
    fields: list[Any] = [
        ("instances", GenericAlias(list, values_type(0)) if has_rows_first else None, UNSET),
        ("inputs", None if signature.json_inputs else values_type(1), UNSET),
        ("parameters", Parameters | None, None),
        ("signature_name", str | None, None),
    ]
    return msgspec.json.Decoder(
        msgspec.defstruct("Predict", fields, gc=False, forbid_unknown_fields=True)
    ).decode


def _row_type(spec: TensorSpec) -> Any:
    if spec.datatype.is_json:
        return json_type(int | float | str | bool | None, _JSON_VALUE_DEPTH)
    value = value_type(spec.datatype)
    return value | _nested(value, 1) if spec.is_column else _nested(value, len(spec.dims))


def _nested(item: Any, depth: int) -> Any:
    return _nested(GenericAlias(list, item), depth - 1) if depth else item
