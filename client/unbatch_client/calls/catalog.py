"""Asks a server about its models, and remembers their metadata."""

from typing import Any

from unbatch_client.calls.sending import Call, get_json
from unbatch_client.errors import UnbatchError, brief
from unbatch_client.metadata import ModelMetadata, has_specs
from unbatch_client.retries import Retries
from unbatch_client.transport.endpoint import Endpoint, model_path

NO_SUCH_ROUTE_STATUSES = {403, 404, 405}


class Catalog:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.known: dict[str, ModelMetadata] = {}  # as last fetched, by the name that the caller used

    def fetch_metadata(self, model: str, retries: Retries) -> Call[ModelMetadata]:
        described = yield from get_json(self.endpoint, model_path(model), retries)
        try:
            max_batch_size = (
                None if has_specs(described) else (yield from self._max_batch_size(model, retries))
            )
            metadata = self.known[model] = ModelMetadata.from_json(described, max_batch_size)
        except (KeyError, TypeError, ValueError, AttributeError):
            raise UnbatchError(f"The metadata of {model!r} can't be read: {brief(described)}") from None
        return metadata

    def keeps_rows_apart(self, model: str, retries: Retries) -> Call[bool]:
        """Whether each row's answer depends on that row alone. Unbatch batches a model only while it does."""
        try:
            config = yield from self._config(model, retries)
        except UnbatchError as error:
            if error.status not in NO_SUCH_ROUTE_STATUSES:
                raise
            return True  # a gateway may block this route for good, and most models do keep rows apart
        return "dynamic_batching" in config  # an unbatched model has an unbatched_reason in its place

    def _max_batch_size(self, model: str, retries: Retries) -> Call[int | None]:
        try:
            config = yield from self._config(model, retries)
        except UnbatchError:
            return None  # the route is Triton's own extension
        return config.get("max_batch_size")

    def _config(self, model: str, retries: Retries) -> Call[dict[str, Any]]:
        return get_json(self.endpoint, f"{model_path(model)}/config", retries)
