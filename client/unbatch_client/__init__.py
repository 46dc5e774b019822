"""The client SDK, and the wire codec and errors that it shares with the server."""

from unbatch_client.errors import (
    DeadlineExceeded,
    InvalidArgument,
    ModelError,
    NotFound,
    TooLarge,
    Unauthenticated,
    Unavailable,
    UnbatchError,
)

__all__ = [
    "DeadlineExceeded",
    "InvalidArgument",
    "ModelError",
    "NotFound",
    "TooLarge",
    "Unauthenticated",
    "Unavailable",
    "UnbatchError",
]
