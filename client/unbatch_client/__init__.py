"""The client SDK, and the wire codec and errors that it shares with the server."""

import importlib
from typing import TYPE_CHECKING

from unbatch_client.errors import (
    ConnectionLost,
    DeadlineExceeded,
    InvalidArgument,
    ModelError,
    NotFound,
    TooLarge,
    Unauthenticated,
    Unavailable,
    UnbatchError,
)

__version__ = "0.1.0"

if TYPE_CHECKING:
    from unbatch_client.async_client import AsyncClient
    from unbatch_client.client import Client
    from unbatch_client.metadata import ModelMetadata
    from unbatch_client.result import Result
else:
    # Imported on first use, so that the server gets the codec and the errors without loading httpx.
    _MODULES = {
        "AsyncClient": "async_client",
        "Client": "client",
        "ModelMetadata": "metadata",
        "Result": "result",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


__all__ = [
    "AsyncClient",
    "Client",
    "ConnectionLost",
    "DeadlineExceeded",
    "InvalidArgument",
    "ModelError",
    "ModelMetadata",
    "NotFound",
    "Result",
    "TooLarge",
    "Unauthenticated",
    "Unavailable",
    "UnbatchError",
]
