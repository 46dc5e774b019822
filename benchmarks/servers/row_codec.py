"""One row as raw float32 bytes or as JSON, for the peers that leave the format to their user."""

from typing import Any

import numpy as np
import orjson

from benchmarks.servers.setup import Setup
from benchmarks.servers.workloads import WORKLOADS


class RowCodec:
    def __init__(self, setup: Setup) -> None:
        self._is_binary = setup.wire == "binary"
        self._shape = WORKLOADS[setup.workload].input_shape

    def decode(self, body: bytes) -> Any:
        if self._is_binary:
            return np.frombuffer(body, np.float32).reshape(self._shape)
        return np.asarray(orjson.loads(body), np.float32)

    def encode(self, row: Any) -> bytes:
        return row.tobytes() if self._is_binary else orjson.dumps(row, option=orjson.OPT_SERIALIZE_NUMPY)
