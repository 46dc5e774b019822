"""What an inference protocol must provide. A module can be one: see v2.py."""

from collections.abc import Sequence
from typing import Any, Protocol

from unbatch.api.messages import Reply
from unbatch.engine.answers import Outputs
from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch_client.codec import Buffer, Decoder
from unbatch_client.errors import UnbatchError


class Dialect(Protocol):
    """`decode` and `encode` may run in another process, so they are pure, and what they handle pickles."""

    def decode(
        self, signature: Signature, body: Buffer, json_length: int | None, decoder: Decoder
    ) -> tuple[Request, Any]:
        """The request, and whatever `encode` will need to know of it."""

    def encode(self, signature: Signature, context: Any, outputs: Outputs) -> tuple[bytes, Sequence[Buffer]]:
        """The reply's header lines and body."""

    def is_binary(self, context: Any, output_name: str) -> bool:
        """Whether an output goes out as it is, so that its size doesn't make `encode` slow."""

    def error_reply(self, error: UnbatchError) -> Reply: ...
