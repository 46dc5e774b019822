"""The caller's side of each HTTP protocol. The peers' side has the same names, in servers/rows_codec.py."""

import csv
import io
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import orjson

from benchmarks.harness.wire import Post, read_numbers, v2_post

_PREDICT = "/v1/models/model:predict"
_PART = (
    b'--%b\r\nContent-Disposition: form-data; name="x"; filename="%d.jpg"\r\n'
    b"Content-Type: image/jpeg\r\n\r\n%b\r\n"
)


def _v2_json(rows: list[Any]) -> Post:
    shape, datatype = np.shape(rows), "BYTES" if isinstance(rows[0], str) else "FP32"
    tensor = {"name": "x", "shape": shape, "datatype": datatype, "data": np.ravel(rows).tolist()}
    return Post("/v2/models/model/infer", orjson.dumps({"inputs": [tensor]}))


def _csv(rows: list[Any]) -> Post:
    text = io.StringIO()
    csv.writer(text).writerows([rows[0], *(row.values() for row in rows)])
    return Post(_PREDICT, text.getvalue().encode(), {"Content-Type": "text/csv"})


def _frame(rows: list[Any]) -> Post:
    frame = {"columns": list(rows[0]), "data": [list(row.values()) for row in rows]}
    return Post("/invocations", orjson.dumps({"dataframe_split": frame}))


def _form(files: list[bytes]) -> Post:
    boundary = uuid.uuid4().hex.encode()
    body = b"".join(_PART % (boundary, at, file) for at, file in enumerate(files)) + b"--%b--\r\n" % boundary
    return Post(_PREDICT, body, {"Content-Type": f"multipart/form-data; boundary={boundary.decode()}"})


def _rerank(rows: list[Any]) -> Post:
    message = {"model": "model", "query": rows[0]["query"], "documents": [row["document"] for row in rows]}
    return Post("/v2/rerank", orjson.dumps(message))


def _predictions(body: bytes) -> Any:
    return orjson.loads(body)["predictions"]


def _by_index(key: str, field: str) -> Callable[[bytes], Any]:
    return lambda body: [each[field] for each in sorted(orjson.loads(body)[key], key=lambda e: e["index"])]


class Protocol(NamedTuple):
    post: Callable[[list[Any]], Post]  # given the rows
    read: Callable[[bytes], Any]  # the output in a reply


PROTOCOLS = {
    "v2-json": Protocol(_v2_json, lambda body: read_numbers("json", body)),
    "v2-binary": Protocol(
        lambda rows: v2_post("model", "binary", np.array(rows, np.float32)),
        lambda body: read_numbers("binary", body),
    ),
    "instances": Protocol(lambda rows: Post(_PREDICT, orjson.dumps({"instances": rows})), _predictions),
    "csv": Protocol(_csv, _predictions),
    "frame": Protocol(_frame, _predictions),
    "file": Protocol(lambda files: Post(_PREDICT, files[0], {"Content-Type": "image/jpeg"}), _predictions),
    "form": Protocol(_form, _predictions),
    "openai": Protocol(
        lambda rows: Post("/v1/embeddings", orjson.dumps({"model": "model", "input": rows})),
        _by_index("data", "embedding"),
    ),
    "rerank": Protocol(_rerank, _by_index("results", "relevance_score")),
}
