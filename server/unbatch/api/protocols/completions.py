"""OpenAI's completions and chat completions, for a model from a prompt or messages to text."""

import secrets
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

from unbatch.api.http.messages import HttpRequest, Replies, json_replies
from unbatch.api.protocols.codec import refuse_binary
from unbatch.api.protocols.completion_options import ReplyOptions, read_parameters, read_reply_options
from unbatch.api.protocols.completion_replies import ChatWriter, CompletionEvents, TextWriter, text_outputs
from unbatch.api.protocols.openai import Embeddings
from unbatch.api.protocols.packing import NotExact
from unbatch.api.protocols.streaming import EVENT_STREAM, ChunkEncoder, Streamed
from unbatch.api.protocols.tasks import TaskCodec
from unbatch.batching.unbatch import Answer
from unbatch.core.rows import BatchIndex
from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch.models.validation import convert_inputs
from unbatch_client.errors import InvalidArgument, brief
from unbatch_client.wire.json_rows import json_example, parse_value
from unbatch_client.wire.json_text import parse_object

COMPLETIONS_PATH = "/v1/completions"
CHAT_PATH = "/v1/chat/completions"


def _input_type(signature: Signature) -> str | None:
    spec = signature.inputs.get(signature.main_input or "")
    return spec.datatype.name if spec and not spec.dims else None


class _Generation(TaskCodec[Any]):
    own_fields = frozenset({"model", "stream", "stream_options"})
    input_field: ClassVar[str]
    writer_class: ClassVar[type[TextWriter]]
    error_reply = staticmethod(Embeddings.error_reply)

    def encode(
        self, outputs: Answer, index: BatchIndex, options: ReplyOptions, body_ids: Sequence[str | None]
    ) -> Replies:
        bodies = self._writer.whole_replies(outputs, index, options, body_ids)
        return (
            Replies([EVENT_STREAM] * len(bodies), [*bodies]) if options.as_events else json_replies([*bodies])
        )

    @abstractmethod
    def _read_input(self, value: object) -> object:
        """What the model gets for `input_field`."""

    def _decode_exact(self, https: Sequence[HttpRequest]) -> list[tuple[Request, Any]]:
        raise NotExact

    def _decode_any(self, http: HttpRequest) -> tuple[Request, Any]:
        self._check_suitable()
        refuse_binary(http)
        signature, message = self.signature, parse_object(http.body, self.decoder.max_json_depth)
        inputs = {signature.main_input or "": self._read_input(message.pop(self.input_field, None))}
        options = read_reply_options(message)
        given = {name: value for name, value in message.items() if name not in self.own_fields}
        reply_id = self.writer_class.id_prefix + secrets.token_hex(12)
        parameters = read_parameters(signature, given)
        request = self._request(http, *convert_inputs(signature, inputs), parameters, reply_id)
        return request, Streamed(
            self._events, options
        ) if options.as_events and signature.streams else options

    @cached_property
    def _writer(self) -> TextWriter:
        return self.writer_class(self.signature)

    @cached_property
    def _events(self) -> ChunkEncoder:
        codec = type(self)(self.signature.chunk, self.decoder)
        return CompletionEvents(codec, self.writer_class(self.signature.chunk.without_example))


class Completions(_Generation):
    need = "turn one string into one string"
    input_field = "prompt"
    writer_class = TextWriter

    @staticmethod
    def suits(signature: Signature) -> bool:
        return _input_type(signature) == "str" and len(text_outputs(signature)) == 1

    @classmethod
    def _example_fields(cls, example: dict[str, Any], signature: Signature) -> dict[str, Any]:
        return {"prompt": example[signature.main_input or ""].item(0)}

    def _read_input(self, value: object) -> object:
        prompts = [value] if isinstance(value, str) else value
        if not isinstance(prompts, list) or set(map(type, prompts)) != {str}:
            raise InvalidArgument(
                f"'prompt' is {brief(value)}, but must be a string or a list of one or more strings."
            )
        self.decoder.check_string_count(len(prompts))
        return prompts


class Chat(_Generation):
    need = "turn JSON messages or one string into one string"
    input_field = "messages"
    writer_class = ChatWriter

    @staticmethod
    def suits(signature: Signature) -> bool:
        return _input_type(signature) in ("json", "str") and len(text_outputs(signature)) == 1

    @classmethod
    def _example_fields(cls, example: dict[str, Any], signature: Signature) -> dict[str, Any]:
        value = example[signature.main_input or ""].item(0)
        if isinstance(value, str):
            return {"messages": [{"role": "user", "content": value}]}
        messages = parse_value(value)
        return {"messages": messages if _are_messages(messages) else [{"role": "user", "content": "Hello"}]}

    def _read_input(self, value: Any) -> object:
        if not _are_messages(value):
            raise InvalidArgument(
                f"'messages' is {brief(value)}, but must be a list of one or more objects, each with a "
                "'role', and with a string or a list of parts as its 'content'."
            )
        messages = list(map(_with_plain_text, value))
        if _input_type(self.signature) == "json":
            try:
                return json_example(messages)
            except ValueError as error:
                raise InvalidArgument(f"'messages' {error}.") from None
        match messages:
            case [{"role": "user", "content": str(prompt)}]:
                return prompt
        raise InvalidArgument(
            f"Model {self.signature.name!r} takes a prompt, so 'messages' must be one text from the user. "
            "For a conversation, give the model a `json` input, and apply its chat template there."
        )


def _are_messages(value: object) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(
            isinstance(each, dict)
            and isinstance(each.get("role"), str)
            and isinstance(each.get("content"), str | list | None)
            for each in value
        )
    )


def _with_plain_text(message: dict[str, Any]) -> dict[str, Any]:
    """Joins parts that are all text, as most chat templates take only a string."""
    parts = message.get("content")
    if isinstance(parts, list) and all(
        isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)
        for part in parts
    ):
        return message | {"content": "\n".join(part["text"] for part in parts)}
    return message
