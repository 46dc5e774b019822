"""Writes a batch's replies in the Open Inference Protocol (v2).

Replies of one shape differ only in their values and their id, so each fills in the same template.
"""

import operator
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any

import msgspec

from unbatch.api.http.exchange import SMALL_BYTES
from unbatch.api.http.messages import Body, Replies, json_replies
from unbatch.api.protocols.classification import ClassCounts
from unbatch.api.protocols.codec import JSON_LENGTH
from unbatch.api.protocols.json_values import joined_by_request, template_text
from unbatch.batching.unbatch import Outputs
from unbatch.core.rows import BatchIndex, scatter
from unbatch.models.signature import Signature
from unbatch_client.errors import InvalidArgument
from unbatch_client.wire.codec import Buffer, write_binary
from unbatch_client.wire.datatypes import Array
from unbatch_client.wire.number_text import numbers_text
from unbatch_client.wire.values import to_json

_BINARY_HEADERS = b"content-type: application/octet-stream\r\n" + JSON_LENGTH + b": %d\r\n"
_QUOTED = b'"%b"'  # strict JSON has no NaN
_CONTENT_TYPES = {"str": b'"content_type":"str"', "json": b'"content_type":"json"'}  # what BYTES hold
_encode_json = msgspec.json.Encoder().encode


class ReplyOptions(msgspec.Struct, frozen=True, gc=False):
    outputs: tuple[tuple[str, bool], ...]  # each name, and whether it goes as bytes
    is_single: bool
    class_counts: ClassCounts = ()

    def with_lengths(self, tensors: Outputs) -> "ReplyOptions":
        lengths = [(own, binary) for name, binary in self.outputs if (own := f"{name}_lengths") in tensors]
        return msgspec.structs.replace(self, outputs=tuple(dict([*self.outputs, *lengths]).items()))


class ReplyWriter:
    def __init__(self, signature: Signature) -> None:
        self._signature = signature
        self._template = lru_cache(maxsize=1024)(self._make_template)

    def write(
        self, outputs: Outputs, index: BatchIndex, options: ReplyOptions, body_ids: Sequence[str | None]
    ) -> Replies:
        # Each of these has an item for every request.
        fillings: list[Sequence[Any]] = []
        raw_tensors: list[list[Buffer]] = []
        row_shapes = []
        for name, is_binary in options.outputs:
            array, spec = outputs[name], self._signature.reply_outputs[name]
            row_shapes.append(array.shape[: spec.batch_axis] + array.shape[spec.batch_axis + 1 :])
            if is_binary:
                pieces = scatter(array, index, spec.batch_axis).values()
                raw_tensors.append([write_binary(piece, spec.datatype) for piece in pieces])
                fillings.append(list(map(len, raw_tensors[-1])))
            else:
                fillings.append(self._data_texts(name, array, index))
        fillings.append([b"" if id is None else b',"id":' + _encode_json(id) for id in body_ids])

        if index[-1][2] == len(index):  # each has one row, as a request with none is answered alone
            templates: Iterable[bytes] = repeat(self._template(options, 1, *row_shapes))
        else:
            row_counts = [end - start for _, start, end in index]
            by_rows = {rows: self._template(options, rows, *row_shapes) for rows in set(row_counts)}
            templates = map(by_rows.__getitem__, row_counts)
        texts = list(map(operator.mod, templates, zip(*fillings, strict=True)))
        if not raw_tensors:
            return json_replies(texts)
        bodies = list(map(_body, zip(texts, *raw_tensors, strict=True)))
        return Replies([_BINARY_HEADERS % len(text) for text in texts], bodies)

    def _data_texts(self, name: str, array: Array, index: BatchIndex) -> list[bytes]:
        """Each request's values in row-major order, with commas between them."""
        spec = self._signature.reply_outputs[name]
        if spec.datatype.is_string:
            try:
                pieces = scatter(array, index, spec.batch_axis).values()
                return [_encode_json(to_json(piece))[1:-1] for piece in pieces]
            except ValueError as error:
                raise InvalidArgument(f"Output {name!r} {error}. Ask for it with binary_data.") from None
        if len(index) == 1:
            return [numbers_text(array.ravel(), _QUOTED)[1:-1]]
        if spec.batch_axis or not array.size:  # its rows don't lie end to end
            pieces = scatter(array, index, spec.batch_axis).values()
            return [numbers_text(piece.ravel(), _QUOTED)[1:-1] for piece in pieces]
        rows = numbers_text(array.reshape(len(array), -1), _QUOTED)[2:-2].split(b"],[")
        return joined_by_request(rows, index)

    def _make_template(self, options: ReplyOptions, rows: int, *row_shapes: tuple[int, ...]) -> bytes:
        tensors = []
        for (name, is_binary), row_shape in zip(options.outputs, row_shapes, strict=True):
            spec = self._signature.reply_outputs[name]
            shape = row_shape if options.is_single else spec.with_batch(rows, row_shape)
            start = template_text({"name": name, "datatype": spec.datatype.wire_name, "shape": shape})[:-1]
            mark = _CONTENT_TYPES.get(spec.datatype.name, b"")
            if is_binary:
                values = b'"parameters":{"binary_data_size":%d' + (b"," + mark if mark else b"") + b"}"
            else:
                values = b'"data":[%b]' + (b',"parameters":{%b}' % mark if spec.datatype.is_json else b"")
            tensors.append(start + b"," + values + b"}")
        start = template_text({"model_name": self._signature.name, "model_version": self._signature.version})[
            :-1
        ]
        return start + b',"outputs":[' + b",".join(tensors) + b"]%b}"


def _body(parts: Sequence[Buffer]) -> Body:
    return b"".join(parts) if sum(map(len, parts)) < SMALL_BYTES else list(parts)
