"""/invocations, as MLflow's scoring server and SageMaker's containers have it.

It takes all that predict does, and data frames. Every reply is {"predictions": [ROW, ...]}.
"""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from unbatch.api.http.compression import UnsupportedMediaType
from unbatch.api.http.messages import HttpRequest, Reply, error_reply
from unbatch.api.protocols.options import check_unknown_keys
from unbatch.api.protocols.packing import NotExact
from unbatch.api.protocols.table_columns import Columns
from unbatch.api.protocols.tables import Frames
from unbatch.api.protocols.tf import ReplyOptions
from unbatch.api.protocols.uploads import PredictWithUploads
from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch_client.errors import InvalidArgument, UnbatchError, brief
from unbatch_client.wire.codec import Decoder, Parameters
from unbatch_client.wire.json_text import parse_json

INVOCATIONS_PATH = "/invocations"
ENDPOINT_PATH = "/endpoints/{}/invocations"  # where MLflow's deployments client looks for a model

_TARGET_HEADER = b"x-amzn-sagemaker-target-model"
_FORMS = ("dataframe_split", "dataframe_records", "instances", "inputs")
_PARAMETER_KEYS = ("params", "parameters")
_FRAME_START = re.compile(rb'\{\s*"dataframe_')
_ERROR_CODES = {
    404: "RESOURCE_DOES_NOT_EXIST",
    500: "INTERNAL_ERROR",
    503: "TEMPORARILY_UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


_Cell = int | float | str | bool | None


class _Split(msgspec.Struct, forbid_unknown_fields=True):
    columns: list[str | int]
    data: list[list[_Cell]]
    index: list[_Cell] | None = None


class _Frame(msgspec.Struct, forbid_unknown_fields=True):
    """A body whose frame has a plain value in each cell."""

    dataframe_split: _Split | None = None
    dataframe_records: list[dict[str, _Cell]] | None = None
    params: Parameters | None = None


_parse_frame = msgspec.json.Decoder(_Frame).decode


def target_name(http: HttpRequest, main_names: Sequence[str]) -> str:
    """The model that a request to INVOCATIONS_PATH is for. It is "" while the models load."""
    if name := http.headers.get(_TARGET_HEADER, b"").strip():
        return name.decode(errors="replace")
    if len(main_names) > 1:
        raise InvalidArgument(
            f"The server has several models: {', '.join(main_names)}. Call {ENDPOINT_PATH.format('NAME')}, "
            "or name one in the header X-Amzn-SageMaker-Target-Model."
        )
    return "".join(main_names)


class Invocations(PredictWithUploads):
    _unknown_type_error = UnsupportedMediaType

    def __init__(self, signature: Signature, decoder: Decoder) -> None:
        super().__init__(signature, decoder)
        frames = Frames(signature, decoder)
        self._read_frame = {"dataframe_split": frames.read_split, "dataframe_records": frames.read_records}

    @staticmethod
    def error_reply(error: UnbatchError) -> Reply:
        """MLflow's clients read the last two fields."""
        code = _ERROR_CODES.get(error.status, "BAD_REQUEST")
        return error_reply(error, {"error": str(error), "error_code": code, "message": str(error)})

    def _options(self, in_rows: bool) -> ReplyOptions:
        return ReplyOptions(in_rows=True, is_single=False)

    def _read_table(self, http: HttpRequest) -> tuple[Columns, dict[str, Any] | None]:
        if not _FRAME_START.match(http.body):
            return super()._read_table(http)
        message = _parse_frame(http.body)
        if (split := message.dataframe_split) and message.dataframe_records is None:
            names, rows = split.columns, split.data
        elif (records := message.dataframe_records) and split is None:
            names = list(records[0])
            rows = [list(record.values()) for record in records if list(record) == names]
            if len(rows) < len(records):
                raise NotExact
        else:
            raise NotExact
        return self._tables.of_frame(names, rows), message.params

    def _decode_json(self, http: HttpRequest) -> tuple[Request, ReplyOptions]:
        message = parse_json(http.body, self.decoder.max_json_depth)
        if not isinstance(message, dict):  # SageMaker's JSONSerializer sends the rows alone
            return self._in_rows(http, {"instances": message}, None)
        forms = [key for key in _FORMS if message.get(key) is not None]
        if len(forms) != 1:
            raise InvalidArgument(
                f"The body needs exactly one of {', '.join(_FORMS)}, but has {brief(list(message))}."
            )
        given = [message[key] for key in _PARAMETER_KEYS if message.get(key)] or [{}]
        if len(given) > 1 or not isinstance(given[0], dict):
            raise InvalidArgument("Give the parameters as one object, under 'params'.")
        check_unknown_keys(self.signature, message, (*_FORMS, *_PARAMETER_KEYS))

        (form,) = forms
        if form in self._read_frame:
            return self._in_rows(http, self._read_frame[form](message[form]), given[0])
        return self._in_rows(http, {form: message[form]}, given[0])
