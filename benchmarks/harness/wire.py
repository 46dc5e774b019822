"""Requests as each server wants them, and the numbers in its replies."""

import contextlib
import http.client
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unbatch_client.wire.codec import JSON_LENGTH_HEADER

HOST = "127.0.0.1"

_BYTES = {"Content-Type": "application/octet-stream"}


class Refused(Exception):
    """The reply was not a 200."""


@dataclass(frozen=True)
class Post:
    path: str
    body: bytes
    headers: Mapping[str, str] = field(default_factory=lambda: {"Content-Type": "application/json"})

    def __bytes__(self) -> bytes:
        headers = {"Host": HOST, "Content-Length": len(self.body), **self.headers}
        lines = [f"POST {self.path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
        return "\r\n".join([*lines, "", ""]).encode() + self.body

    def send(self, port: int) -> bytes:
        """The reply's body, less any JSON that precedes binary tensors."""
        with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=60)) as connection:
            connection.request("POST", self.path, self.body, dict(self.headers))
            reply = connection.getresponse()
            body = reply.read()
        if reply.status != 200:
            raise Refused(f"{reply.status} {body[:300]!r}")
        return body[int(reply.getheader(JSON_LENGTH_HEADER, 0)) :]


def v2_post(model: str, wire: str, x: Any, timeout_micros: int | None = None) -> Post:
    """In the Open Inference Protocol."""
    path = f"/v2/models/{model}/infer"
    tensor = {"name": "x", "shape": x.shape, "datatype": "FP32"}
    message: dict[str, Any] = {"inputs": [tensor]}
    if timeout_micros:
        message["parameters"] = {"timeout": timeout_micros}
    if wire == "json":
        tensor["data"] = x.ravel().tolist()
        return Post(path, _compact_json(message))
    tensor["parameters"] = {"binary_data_size": x.nbytes}
    message["outputs"] = [{"name": "y", "parameters": {"binary_data": True}}]
    head = _compact_json(message)
    return Post(path, head + x.tobytes(), {**_BYTES, JSON_LENGTH_HEADER: str(len(head))})


def row_post(path: str, wire: str, x: Any) -> Post:
    """One bare row, labelled as bytes so that no framework parses it before servers/row_codec.py does."""
    (row,) = x
    return Post(path, row.tobytes() if wire == "binary" else _compact_json(row.tolist()), _BYTES)


def read_numbers(wire: str, body: bytes) -> Any:
    """The first output of a reply to either kind of request, flat."""
    if wire == "binary":
        return np.frombuffer(body, np.float32)
    message = json.loads(body)
    return np.ravel(message["outputs"][0]["data"] if isinstance(message, dict) else message)


def _compact_json(message: object) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode()
