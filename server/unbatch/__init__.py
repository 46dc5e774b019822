"""Unbatch: a batching inference server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from unbatch.api.server import Server
    from unbatch.engine.embedded.engine import Engine
    from unbatch.models.definition import model
    from unbatch.models.errors import LoadError
    from unbatch.models.pipeline import pipeline
    from unbatch.ops import batch_function

__all__ = [
    "DeadlineExceeded",
    "Engine",
    "InvalidArgument",
    "LoadError",
    "ModelError",
    "NotFound",
    "Server",
    "TooLarge",
    "Unauthenticated",
    "Unavailable",
    "UnbatchError",
    "batch_function",
    "model",
    "pipeline",
]

# Imported on first use, so that a worker, which needs only `model`, starts quickly and stays small.
_HOMES = {
    "Engine": "unbatch.engine.embedded.engine",
    "LoadError": "unbatch.models.errors",
    "Server": "unbatch.api.server",
    "batch_function": "unbatch.ops",
    "model": "unbatch.models.definition",
    "pipeline": "unbatch.models.pipeline",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'unbatch' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
