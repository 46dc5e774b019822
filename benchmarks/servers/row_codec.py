"""One row in each request and reply, for the peers that leave the format to their user.

Arrays are made once for a batch and not once for each row, as that is faster.
"""

from typing import Any

import numpy as np
import orjson

from benchmarks.servers.rows_codec import CODECS, Rows
from benchmarks.servers.setup import Setup
from benchmarks.servers.workloads import WORKLOADS, host_function, row_shape


class JsonRows:
    """A bare list of numbers in. A list out, or an object if there are several outputs."""

    def __init__(self, setup: Setup) -> None:
        self._function = host_function(setup.workload, setup.backend)
        self._inputs = WORKLOADS[setup.workload].inputs

    def decode(self, body: bytes) -> Any:
        return orjson.loads(body)

    def compute(self, rows: list[Any]) -> list[Any]:
        batch = np.array(rows, np.float32)
        outputs = self._function(*batch.T) if len(self._inputs) > 1 else self._function(batch)
        if isinstance(outputs, dict):
            return [dict(zip(outputs, row, strict=True)) for row in zip(*outputs.values(), strict=True)]
        return list(outputs)

    def encode(self, row: Any) -> bytes:
        return orjson.dumps(row, option=orjson.OPT_SERIALIZE_NUMPY)


class BinaryRows(JsonRows):
    """Raw float32 bytes."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._shape = row_shape(self._inputs["x"])

    def decode(self, body: bytes) -> Any:
        return np.frombuffer(body, np.float32).reshape(self._shape)

    def compute(self, rows: list[Any]) -> list[Any]:
        return list(self._function(rows[0][None] if len(rows) == 1 else np.stack(rows)))

    def encode(self, row: Any) -> bytes:
        return row.tobytes()


class EmbeddingRows(JsonRows):
    """OpenAI's embeddings API, for one text."""

    def decode(self, body: bytes) -> Any:
        return orjson.loads(body)["input"]

    def compute(self, rows: list[Any]) -> list[Any]:
        return list(self._function(rows))

    def encode(self, row: Any) -> bytes:
        data = [{"object": "embedding", "index": 0, "embedding": row}]
        usage = {"prompt_tokens": 0, "total_tokens": 0}
        return super().encode({"object": "list", "data": data, "model": "model", "usage": usage})


def row_codec(setup: Setup) -> JsonRows | Rows:
    if setup.wire in CODECS:
        return CODECS[setup.wire](setup.workload)
    return {"binary": BinaryRows, "embeddings": EmbeddingRows}.get(setup.wire, JsonRows)(setup)
