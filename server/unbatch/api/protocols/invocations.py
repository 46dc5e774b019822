"""/invocations, as MLflow's scoring server and SageMaker's containers have it.

It takes all that predict does, and data frames. Every reply is {"predictions": [ROW, ...]}.
"""

from collections.abc import Sequence

from unbatch.api.http.compression import UnsupportedMediaType
from unbatch.api.http.messages import HttpRequest, Reply, error_reply
from unbatch.api.protocols.options import check_unknown_keys
from unbatch.api.protocols.tables import Frames
from unbatch.api.protocols.tf import ReplyOptions
from unbatch.api.protocols.uploads import PredictWithUploads
from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch_client.errors import InvalidArgument, UnbatchError, brief
from unbatch_client.wire.codec import Decoder
from unbatch_client.wire.json_text import parse_json

INVOCATIONS_PATH = "/invocations"
ENDPOINT_PATH = "/endpoints/{}/invocations"  # where MLflow's deployments client looks for a model

_TARGET_HEADER = b"x-amzn-sagemaker-target-model"
_FORMS = ("dataframe_split", "dataframe_records", "instances", "inputs")
_PARAMETER_KEYS = ("params", "parameters")
_ERROR_CODES = {
    404: "RESOURCE_DOES_NOT_EXIST",
    500: "INTERNAL_ERROR",
    503: "TEMPORARILY_UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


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
        self._frames = Frames(signature, decoder)

    @staticmethod
    def error_reply(error: UnbatchError) -> Reply:
        """MLflow's clients read the last two fields."""
        code = _ERROR_CODES.get(error.status, "BAD_REQUEST")
        return error_reply(error, {"error": str(error), "error_code": code, "message": str(error)})

    def _decode_exact(self, https: Sequence[HttpRequest]) -> list[tuple[Request, ReplyOptions]]:
        in_rows = ReplyOptions(in_rows=True, is_single=False)
        return [(request, in_rows) for request, _ in super()._decode_exact(https)]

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

        (form,), value = forms, message[forms[0]]
        readers = {"dataframe_split": self._frames.read_split, "dataframe_records": self._frames.read_records}
        return self._in_rows(http, readers[form](value) if form in readers else {form: value}, given[0])
