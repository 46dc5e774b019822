"""The example that an Unbatch server holds for a model."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import httpx

from unbatch_client.errors import InvalidArgument
from unbatch_client.files.json_lines import name_values, read_values
from unbatch_client.load.errors import LoadError
from unbatch_client.metadata import ModelMetadata
from unbatch_client.transport.blocking import BlockingTransport
from unbatch_client.transport.endpoint import Endpoint, model_path
from unbatch_client.wire.codec import Parameter
from unbatch_client.wire.datatypes import Array
from unbatch_client.wire.json_text import MAX_JSON_DEPTH, parse_object


class ExampleRows:
    def __init__(self, endpoint: Endpoint, name: str, model: ModelMetadata, timeout_s: float) -> None:
        body = _fetch(endpoint, name, timeout_s)
        self.parameters: dict[str, Parameter] = body.get("parameters", {})
        self._rows = [
            {name: array[0, ...] for name, array in read_values(model, [row]).items()}
            for row in name_values(model, body["instances"])
        ]

    def __str__(self) -> str:
        return "the model's example"

    def in_groups_of(self, group_size: int) -> Iterator[dict[str, Array]]:
        """Repeats each row, so that it fills a request."""
        return (row for row in self._rows for _ in range(group_size))


def _fetch(endpoint: Endpoint, name: str, timeout_s: float) -> dict[str, Any]:
    request = endpoint.get(f"{model_path(name).replace('/v2/', '/v1/', 1)}/example")
    request.give_up_at = time.monotonic() + timeout_s
    with (
        contextlib.closing(BlockingTransport(endpoint)) as transport,
        contextlib.suppress(httpx.RequestError, InvalidArgument),
    ):
        body = parse_object(transport.exchange(request).body, MAX_JSON_DEPTH)
        if isinstance(body.get("instances"), list):
            return body
    raise LoadError(f"The server gave no example for {name!r}. Give --inputs.")
