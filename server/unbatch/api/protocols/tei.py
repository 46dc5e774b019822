"""The embed route of Hugging Face's Text Embeddings Inference (TEI). Its rerank form is in rerank.py."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from unbatch.api.http.messages import Replies, json_replies
from unbatch.api.protocols.json_values import unpadded_rows
from unbatch.api.protocols.tasks import read_flag
from unbatch.api.protocols.tf_values import tensor_rows
from unbatch.api.protocols.vectors import VectorCodec
from unbatch.batching.unbatch import Answer
from unbatch.core.rows import BatchIndex, scatter
from unbatch_client.wire.datatypes import Array

EMBED_PATH = "/embed"


class ReplyOptions(msgspec.Struct, frozen=True, gc=False):
    normalize: bool


class Embed(VectorCodec[ReplyOptions]):
    input_field = "inputs"
    own_fields = frozenset({"model", "inputs", "normalize"})

    def encode(
        self, outputs: Answer, index: BatchIndex, options: ReplyOptions, body_ids: Sequence[str | None]
    ) -> Replies:
        vectors = unpadded_rows(self.signature, outputs, self._vector)
        if options.normalize:
            vectors = list(map(_unit_length, vectors)) if isinstance(vectors, list) else _unit_length(vectors)
        rows = scatter(tensor_rows(self._vector, vectors), index).values()
        return json_replies([b"[%b]" % b",".join(own) for own in rows])

    def is_binary(self, options: ReplyOptions, output_name: str) -> bool:
        return output_name != self._vector

    def _read_options(self, message: dict[str, Any], rows: int) -> tuple[dict[str, Any] | None, ReplyOptions]:
        parameters, normalize = self._read_parameters(message), read_flag(message, "normalize", default=True)
        if "normalize" in self.signature.parameters:  # the model sees to it
            parameters["normalize"], normalize = normalize, False
        return parameters, ReplyOptions(normalize)


def _unit_length(vectors: Array) -> Array:
    """A vector of zeros stays as it is."""
    wide = vectors.astype(np.float64)  # squares could overflow a narrower type
    with np.errstate(all="ignore"):
        norms = np.linalg.norm(wide, axis=-1, keepdims=True)
        unit: Array = wide / np.where(norms, norms, 1)
    return unit if vectors.dtype == np.float64 else unit.astype(np.float32)
