"""What the protocols for one task, such as embedding or reranking, have in common.

Their path names no model, only some models suit them, and their body is one flat object.
"""

from abc import abstractmethod
from typing import Any, ClassVar

from unbatch.api.http.messages import Reply, error_reply
from unbatch.api.protocols.codec import Codec, ReplyOptions
from unbatch.batching.unbatch import Answer
from unbatch.core.rows import BatchIndex, scatter
from unbatch.models.samples import sample_example
from unbatch.models.signature import Signature
from unbatch_client.errors import InvalidArgument, UnbatchError, brief

_TOKEN_COUNTS = "prompt_tokens"  # an output that the model may have; the server has no tokenizer
# These go to a model that has such a parameter. Any other cuts texts and scales scores in its own way.
_HINTS = frozenset(
    {"truncate", "truncation_direction", "raw_scores", "max_tokens_per_doc", "max_chunks_per_doc"}
)
_TEI_ERROR_TYPES = {500: "Backend", 503: "Overloaded", 504: "Overloaded"}


class TaskCodec(Codec[ReplyOptions]):
    need: ClassVar[str]  # what a model must do to suit, as the end of "It must ..."
    own_fields: ClassVar[frozenset[str]]  # any other field is a parameter

    @staticmethod
    @abstractmethod
    def suits(signature: Signature) -> bool: ...

    @classmethod
    def example_body(cls, signature: Signature) -> dict[str, Any]:
        """A request that works, for a model that suits."""
        example = sample_example(signature)
        return {
            "model": signature.name,
            **cls._example_fields(example, signature),
            **signature.parameters_in(example),
        }

    @classmethod
    @abstractmethod
    def _example_fields(cls, example: dict[str, Any], signature: Signature) -> dict[str, Any]: ...

    @staticmethod
    def error_reply(error: UnbatchError) -> Reply:
        """TEI's clients read the first two fields, and Cohere's the last."""
        kind = _TEI_ERROR_TYPES.get(error.status, "Validation")
        return error_reply(error, {"error": str(error), "error_type": kind, "message": str(error)})

    def _check_suitable(self) -> None:
        if not self.suits(self.signature):
            name = self.signature.name
            raise InvalidArgument(
                f"Model {name!r} doesn't {self.need}, so it doesn't suit this route. "
                f"Call it at /v1/models/{name}:predict."
            )

    def _read_parameters(self, message: dict[str, Any]) -> dict[str, Any]:
        """Clients send null for an option that wasn't given."""
        if self.own_fields.issuperset(message):
            return {}
        ignored = self.own_fields | _HINTS.difference(self.signature.parameters)
        return {key: value for key, value in message.items() if key not in ignored and value is not None}

    def _token_counts(self, outputs: Answer, index: BatchIndex) -> list[int]:
        """Of each request."""
        if _TOKEN_COUNTS not in outputs or _TOKEN_COUNTS in self.signature.varying_outputs:
            return [0] * len(index)
        axis = self.signature.outputs[_TOKEN_COUNTS].batch_axis
        return [int(own.sum()) for own in scatter(outputs[_TOKEN_COUNTS], index, axis).values()]


def read_flag(message: dict[str, Any], name: str, *, default: bool) -> bool:
    value = message.get(name)
    if not isinstance(value, bool | None):
        raise InvalidArgument(f"{name!r} is {brief(value)}, but must be true or false.")
    return default if value is None else value
