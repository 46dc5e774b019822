"""What the embedding protocols share: texts or token ids go in, and a vector comes out for each."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import msgspec

from unbatch.api.http.messages import HttpRequest
from unbatch.api.protocols.codec import JSON_LENGTH, ReplyOptions, refuse_binary
from unbatch.api.protocols.packing import NotExact, pack_each
from unbatch.api.protocols.parsed import ParsedRequests
from unbatch.api.protocols.tasks import TaskCodec
from unbatch.api.protocols.tf_request import read_request
from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch.models.validation import convert_inputs
from unbatch_client.errors import InvalidArgument, brief
from unbatch_client.wire.codec import Decoder
from unbatch_client.wire.json_text import parse_object

# Text that this has read is valid Unicode, and needs no other check.
_parse_exact = msgspec.json.Decoder(dict[str, str | list[str] | int | float | bool | None]).decode


def _takes_text(signature: Signature) -> bool:
    spec = signature.inputs.get(signature.main_input or "")
    return spec is not None and spec.datatype.name in ("str", "bytes") and not spec.dims


def _takes_ids(signature: Signature) -> bool:
    spec = signature.inputs.get(signature.main_input or "")
    return spec is not None and spec.datatype.dtype.kind in "iu" and len(spec.dims) == 1


def _vector_outputs(signature: Signature) -> list[str]:
    outputs = signature.outputs.items()
    return [name for name, spec in outputs if spec.datatype.is_float and len(spec.dims) == 1]


class VectorCodec(TaskCodec[ReplyOptions]):
    need = "turn one string into one float vector"
    input_field: ClassVar[str]

    def __init__(self, signature: Signature, decoder: Decoder) -> None:
        super().__init__(signature, decoder)
        self._input = signature.main_input or ""
        self._vector = _vector_outputs(signature)[0] if self.suits(signature) else ""
        self._takes_text = bool(self._vector) and _takes_text(signature)

    @staticmethod
    def suits(signature: Signature) -> bool:
        return (_takes_text(signature) or _takes_ids(signature)) and len(_vector_outputs(signature)) == 1

    @classmethod
    def _example_fields(cls, example: dict[str, Any], signature: Signature) -> dict[str, Any]:
        name = signature.main_input or ""
        if _takes_text(signature):
            return {cls.input_field: ["some text"]}
        return {cls.input_field: example[name].swapaxes(0, signature.inputs[name].batch_axis).tolist()}

    @abstractmethod
    def _read_options(self, message: dict[str, Any], rows: int) -> tuple[dict[str, Any] | None, ReplyOptions]:
        """The parameters and the reply's options, from the fields other than the input."""

    def _decode_exact(self, https: Sequence[HttpRequest]) -> ParsedRequests:
        messages = [_parse_exact(http.body) for http in https if JSON_LENGTH not in http.headers]
        if len(messages) < len(https):
            raise NotExact
        name, field = self._input, self.input_field
        texts = [self._read_texts(message.get(field)) for message in messages]
        packings = self._packings.of_each(False, {name: [(len(own),) for own in texts]})
        parameters, options = zip(*map(self._read_options, messages, map(len, texts)), strict=True)
        inputs, layouts = {name: pack_each(packings, name, texts)}, [packing.layout for packing in packings]
        return ParsedRequests(self._request, https, inputs, layouts, parameters, options, [None] * len(https))

    def _decode_any(self, http: HttpRequest) -> tuple[Request, ReplyOptions]:
        self._check_suitable()
        refuse_binary(http)
        message = parse_object(http.body, self.decoder.max_json_depth)
        value = message.get(self.input_field)
        holds_ids = isinstance(value, list) and value and isinstance(value[0], int | list)
        rows = self._read_ids(value) if holds_ids else self._read_texts(value)
        parameters, options = self._read_options(message, len(rows))
        make = partial(self._request, http, parameters=parameters)
        if holds_ids:
            return read_request(self.signature, {"instances": rows}, self.decoder, make), options
        return make(*convert_inputs(self.signature, {self._input: rows})), options

    def _read_texts(self, value: object) -> list[str]:
        if not self._takes_text:
            raise InvalidArgument(
                f"{self.input_field!r} is {brief(value)}, but model {self.signature.name!r} takes token "
                "ids. Send a list of them, or a list of such lists."
            )
        if isinstance(value, str):
            return [value]
        if isinstance(value, list) and value:
            self.decoder.check_string_count(len(value))
            if set(map(type, value)) == {str}:
                return value
        raise InvalidArgument(
            f"{self.input_field!r} is {brief(value)}, but must be a string or a list of one or more strings."
        )

    def _read_ids(self, value: Any) -> list[Any]:
        if self._takes_text:
            raise InvalidArgument(
                f"{self.input_field!r} holds token arrays, but model {self.signature.name!r} takes text. "
                "Send the text itself. LangChain's OpenAIEmbeddings does with "
                "check_embedding_ctx_length=False."
            )
        return list(value) if isinstance(value[0], list) else [value]

    def _read_parameters(self, message: dict[str, Any]) -> dict[str, Any]:
        signature, parameters = self.signature, super()._read_parameters(message)
        if "dimensions" in parameters and "dimensions" not in signature.parameters:
            dimensions, spec = parameters.pop("dimensions"), signature.outputs[self._vector]
            if type(dimensions) is not int or (dimensions,) != spec.dims:
                raise InvalidArgument(
                    f"'dimensions' is {brief(dimensions)}, but model {signature.name!r} gives {spec} and has "
                    "no parameter of that name. Leave it out."
                )
        return parameters
