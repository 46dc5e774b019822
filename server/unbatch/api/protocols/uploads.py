"""Predict for files: a form with a part for each input, a CSV table, or a body that is itself one file.

Each is read as a list of instances, and answered in the row form.
"""

import json
import re
import shlex
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import msgspec

from unbatch.api.http.messages import HttpRequest
from unbatch.api.protocols.codec import JSON_LENGTH, QUICK_JSON_BYTES, check_quick, refuse_binary
from unbatch.api.protocols.multipart import chunks, read_form
from unbatch.api.protocols.options import COUNTS, read_texts
from unbatch.api.protocols.packing import NotExact
from unbatch.api.protocols.table_columns import Columns, TableColumns
from unbatch.api.protocols.tables import read_csv_body
from unbatch.api.protocols.tf import Predict, ReplyOptions
from unbatch.api.protocols.tf_request import read_request
from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch_client.errors import InvalidArgument, brief
from unbatch_client.wire.codec import Decoder
from unbatch_client.wire.json_text import parse_json
from unbatch_client.wire.media import is_media_type

CSV_TYPE = "text/csv"
FORM_TYPE = "multipart/form-data"

_CONTENT_TYPE = b"content-type"
_CSV_TYPES = (CSV_TYPE, "application/csv", "text/tab-separated-values")
_PLAIN_CSV_TYPES = (b"text/csv", b"text/csv; charset=utf-8")
_SNIFFED_BYTES = 64
_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*(\{\s*("|\}|$)|$)')


def file_inputs(signature: Signature) -> list[str]:
    return [name for name, spec in signature.inputs.items() if spec.datatype.name == "bytes"]


def takes_one_file(signature: Signature) -> bool:
    return signature.main_input in file_inputs(signature)


def required_parts(signature: Signature) -> list[str]:
    needed = signature.inputs.keys() - signature.defaults | {signature.main_input}
    inputs = [name for name in signature.inputs if name in needed]
    return inputs + [name for name, spec in signature.parameters.items() if spec.required]


def form_flags(signature: Signature) -> str:
    """curl's flags for the parts that a form must have."""
    files = file_inputs(signature)
    parts = [f"{name}={'@FILE' if name in files else 'VALUE'}" for name in required_parts(signature)]
    return " ".join(f"-F {shlex.quote(part)}" for part in parts)


class PredictWithUploads(Predict):
    """Predict's own JSON is tried first, so that it never pays for a look at its Content-Type."""

    _unknown_type_error = InvalidArgument

    def __init__(self, signature: Signature, decoder: Decoder) -> None:
        super().__init__(signature, decoder)
        self._tables = TableColumns(signature, decoder)
        self._files = file_inputs(signature)
        # They need no conversion, so the quick way suits them.
        self._takes_only_files = all(str(spec) == "bytes" for spec in signature.inputs.values())

    def json_bytes(self, http: HttpRequest) -> int:
        nbytes = super().json_bytes(http)
        return 0 if nbytes > QUICK_JSON_BYTES and (self._is_form(http) or self._is_file(http)) else nbytes

    def _decode_exact(self, https: Sequence[HttpRequest]) -> Iterable[tuple[Request, ReplyOptions]]:
        try:
            return super()._decode_exact(https)
        except msgspec.DecodeError:
            read = [self._read_table(http) for http in https if JSON_LENGTH not in http.headers]
        tables, parameters = zip(*read, strict=True)
        if len(tables) < len(https) or any(table.keys() != tables[0].keys() for table in tables):
            raise NotExact
        return self._pack(https, [(name, [each[name] for each in tables]) for name in tables[0]], parameters)

    def _read_table(self, http: HttpRequest) -> tuple[Columns, dict[str, Any] | None]:
        """The quick way, with the body's parameters."""
        if self._takes_only_files and (self._is_form(http) or self._is_file(http)):
            return self._read_parts(http)
        if http.headers.get(_CONTENT_TYPE, b"").lower() not in _PLAIN_CSV_TYPES:
            raise NotExact
        return self._tables.of_csv(str(http.body, "utf-8").removeprefix("\ufeff")), None

    def _decode_any(self, http: HttpRequest) -> tuple[Request, ReplyOptions]:
        refuse_binary(http)
        if self._is_form(http) or self._is_file(http):
            columns, parameters = self._read_parts(http)
            instances = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
            return self._in_rows(http, {"instances": instances or [{}]}, parameters)
        if _media_type(http) in _CSV_TYPES and not _looks_like_json(http):
            charset = _type_option(http, "charset")
            return self._in_rows(http, read_csv_body(self.signature, http.body, charset, self.decoder), None)
        try:
            return self._decode_json(http)
        except InvalidArgument as error:
            if _looks_like_json(http):
                raise
            cause, media_type = str(error), _media_type(http)
            claims_json = media_type in ("", "application/json")
            if _looks_binary(http):  # what a JSON parser made of it would only mislead
                typed = "" if claims_json else f", and its Content-Type is {brief(media_type)}"
                cause = f"The body is not JSON{typed}."
            kind = InvalidArgument if claims_json else self._unknown_type_error
            raise kind(f"{cause} {self._advice(http)}") from None

    def _decode_json(self, http: HttpRequest) -> tuple[Request, ReplyOptions]:
        return super()._decode_any(http)

    def _in_rows(
        self, http: HttpRequest, message: dict[str, Any], parameters: dict[str, Any] | None
    ) -> tuple[Request, ReplyOptions]:
        make = partial(self._request, http, parameters=parameters)
        request = read_request(self.signature, message, self.decoder, make)
        return request, ReplyOptions(in_rows=True, is_single=False)

    def _is_form(self, http: HttpRequest) -> bool:
        return _media_type(http) == FORM_TYPE and not _looks_like_json(http)

    def _is_file(self, http: HttpRequest) -> bool:
        is_media = is_media_type(kind := _media_type(http)) or kind == "application/x-image"  # SageMaker's
        return is_media and takes_one_file(self.signature) and not _looks_like_json(http)

    def _parts_of(self, http: HttpRequest) -> dict[str, list[bytes]]:
        if _media_type(http) == FORM_TYPE:
            return read_form(http.body, _type_option(http, "boundary"), self.decoder)
        if not http.body:
            raise InvalidArgument(f"The body is empty. {self._advice(http)}")
        return {self.signature.main_input or "": [b"".join(chunks(http.body))]}

    def _read_parts(self, http: HttpRequest) -> tuple[Columns, dict[str, Any]]:
        """The inputs and parameters of a form, or of a body that is one file."""
        signature, files, parts = self.signature, self._files, self._parts_of(http)
        check_quick(self.decoder, sum(len(each) for name in parts.keys() - files for each in parts[name]))
        columns: Columns = {}
        texts: list[tuple[str, str]] = []
        for name, contents in parts.items():
            if self._is_left_blank(name, contents):
                continue
            if name in signature.inputs:
                columns[name] = self._read_rows(name, contents)
            elif name in signature.parameters or name in COUNTS:
                texts += [(name, each.decode(errors="surrogateescape")) for each in contents]
            else:
                known = ", ".join([*signature.inputs, *signature.parameters])
                raise InvalidArgument(
                    f"The form has the part {brief(name)}, but model {signature.name!r} takes {known}. "
                    f"{self._advice(http)}"
                )
        row_counts = {name: len(rows) for name, rows in columns.items()}
        if len(set(row_counts.values())) > 1:
            raise InvalidArgument(f"The form needs each input once for each row, but has {row_counts}.")
        return columns, read_texts(signature, texts, "form")

    def _is_left_blank(self, name: str, contents: list[bytes]) -> bool:
        """A web page sends an empty part for a field that wasn't filled in. Only text can really be empty."""
        signature = self.signature
        if name in signature.parameters:
            return contents == [b""] and signature.parameters[name].kind is not str
        is_optional = name in signature.defaults
        return contents == [b""] and is_optional and signature.inputs[name].datatype.name != "str"

    def _read_rows(self, name: str, contents: list[bytes]) -> list[Any]:
        """Strings are taken as they are, and anything else is JSON."""
        spec = self.signature.inputs[name]
        if spec.datatype.name not in ("bytes", "str"):
            return [self._parse(name, each) for each in contents]
        if spec.dims == (1,):
            return [[each] for each in contents]
        return [contents] if spec.dims else contents  # a row that is a list of strings takes them all

    def _parse(self, name: str, content: bytes) -> Any:
        try:
            return parse_json(content, self.decoder.max_json_depth)
        except InvalidArgument:
            raise InvalidArgument(
                f"Part {name!r} is {brief(content)}, but must be the JSON of one row of "
                f"{self.signature.inputs[name]}."
            ) from None

    def _advice(self, http: HttpRequest) -> str:
        signature = self.signature
        host = http.headers.get(b"host", b"HOST").decode("latin-1").strip()
        url = shlex.quote(f"{host}/v1/models/{signature.name}:predict")
        if file_inputs(signature):
            return f"Upload a file like this: curl {form_flags(signature)} {url}"
        example_url = shlex.quote(f"{host}/v1/models/{signature.name}/example")
        return (
            f"Model {signature.name!r} has no bytes input to take a file. "
            f"Send a table with 'Content-Type: {CSV_TYPE}', or JSON like this: "
            f"curl {example_url} | curl {url} -d @-"
        )


def _media_type(http: HttpRequest) -> str:
    return http.headers.get(_CONTENT_TYPE, b"").partition(b";")[0].strip().lower().decode("latin-1")


def _type_option(http: HttpRequest, name: str) -> str:
    """Clients leave out the quotes even where they are needed, as around a boundary with "=" in it."""
    found = re.search(rf'(?i);\s*+{name}\s*=\s*("[^"]*|[^;]*)', http.headers[_CONTENT_TYPE].decode("latin-1"))
    return found[1].strip('" \t') if found else ""


def _looks_like_json(http: HttpRequest) -> bool:
    """JSON is read as JSON whatever its Content-Type, which many clients get wrong."""
    return bool(http.body and _JSON_START.match(http.body[:_SNIFFED_BYTES]))


def _looks_binary(http: HttpRequest) -> bool:
    start = bytes(http.body[:_SNIFFED_BYTES])
    return not start.isascii() and json.detect_encoding(start) != "utf-16"  # which PowerShell writes
