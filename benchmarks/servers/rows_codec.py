"""Requests of any number of rows, in the protocols that Unbatch speaks, as a peer's user would read them.

Each codec does the least that gives the right answer. It checks nothing, and knows the order of the columns.
"""

import csv
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
import orjson

from benchmarks.servers.workloads import WORKLOADS, row_shape


class Rows:
    """TF Serving's instances in, and predictions out. The others change how rows are read or written."""

    def __init__(self, workload: str) -> None:
        self._workload = WORKLOADS[workload]
        self._function = self._workload.build(np)

    def decode(self, body: bytes) -> Any:
        return orjson.loads(body)["instances"]

    def compute(self, requests: list[Any]) -> list[Any]:
        """Each request's outputs, from one call of the model."""
        if len(requests) == 1:
            return [self.outputs(requests[0])]
        are_arrays = isinstance(requests[0], np.ndarray)
        outputs = self.outputs(np.concatenate(requests) if are_arrays else list(chain(*requests)))
        return [outputs[start:end] for start, end in pairwise(accumulate(map(len, requests), initial=0))]

    def outputs(self, rows: Any) -> Any:
        names = self._workload.inputs
        if len(names) == 1:
            columns: Any = [rows]
        elif isinstance(rows[0], dict):
            columns = [[row[name] for row in rows] for name in names]
        else:
            columns = zip(*rows, strict=True)
        return self._function(*map(self._as_input, names, columns))

    def encode(self, outputs: Any) -> bytes:
        return orjson.dumps(self._reply(outputs), option=orjson.OPT_SERIALIZE_NUMPY)

    def _reply(self, outputs: Any) -> Any:
        return {"predictions": outputs}

    def _as_input(self, name: str, column: Any) -> Any:
        workload = self._workload
        datatype = workload.inputs[name].partition("[")[0]
        if name in workload.defaults:
            column = [workload.defaults[name] if value in (None, "") else value for value in column]
        if not workload.pad:
            return column if datatype in ("str", "bytes", "json") else np.asarray(column, datatype)
        padded = np.zeros((len(column), max(map(len, column))), datatype)
        for row, values in zip(padded, column, strict=True):
            row[: len(values)] = values
        return padded


class V2Json(Rows):
    def decode(self, body: bytes) -> Any:
        (tensor,) = orjson.loads(body)["inputs"]
        if tensor["datatype"] == "BYTES":
            return tensor["data"]
        return np.array(tensor["data"], np.float32).reshape(tensor["shape"])

    def _reply(self, outputs: Any) -> Any:
        tensor = {"name": "y", "datatype": "FP32", "shape": outputs.shape, "data": outputs.ravel()}
        return {"model_name": "model", "outputs": [tensor]}


class V2Binary(Rows):
    """Only the tensor's bytes, as mosec's workers can't see the header that says where they start."""

    def __init__(self, workload: str) -> None:
        super().__init__(workload)
        self._shape = (-1, *row_shape(self._workload.inputs["x"]))

    def decode(self, body: bytes) -> Any:
        return np.frombuffer(body, np.float32).reshape(self._shape)

    def encode(self, outputs: Any) -> bytes:
        return outputs.tobytes()


class Csv(Rows):
    def decode(self, body: bytes) -> Any:
        return list(csv.reader(body.decode().splitlines()[1:]))


class Frame(Rows):
    def decode(self, body: bytes) -> Any:
        return orjson.loads(body)["dataframe_split"]["data"]


class File(Rows):
    def decode(self, body: bytes) -> Any:
        return [body]


class Form(Rows):
    def decode(self, body: bytes) -> Any:
        boundary = body[: body.index(b"\r\n")]
        return [part[part.index(b"\r\n\r\n") + 4 : -2] for part in body.split(boundary)[1:-1]]


class Embeddings(Rows):
    def decode(self, body: bytes) -> Any:
        return orjson.loads(body)["input"]

    def _reply(self, outputs: Any) -> Any:
        data = [{"object": "embedding", "index": at, "embedding": row} for at, row in enumerate(outputs)]
        usage = {"prompt_tokens": 0, "total_tokens": 0}
        return {"object": "list", "data": data, "model": "model", "usage": usage}


class Rerank(Rows):
    def decode(self, body: bytes) -> Any:
        message = orjson.loads(body)
        return [(message["query"], document) for document in message["documents"]]

    def _reply(self, outputs: Any) -> Any:
        order = np.argsort(-outputs)
        ranked = zip(order.tolist(), outputs[order].tolist(), strict=True)
        return {"results": [{"index": at, "relevance_score": score} for at, score in ranked]}


CODECS: dict[str, type[Rows]] = {
    "v2-json": V2Json,
    "v2-binary": V2Binary,
    "instances": Rows,
    "csv": Csv,
    "frame": Frame,
    "file": File,
    "form": Form,
    "openai": Embeddings,
    "rerank": Rerank,
}
