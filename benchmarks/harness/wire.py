"""Requests as each server wants them, and the numbers in its replies."""

import contextlib
import http.client
import random
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import orjson

from benchmarks.servers.workloads import named_inputs
from unbatch_client.wire.codec import JSON_LENGTH_HEADER

HOST = "127.0.0.1"

_BYTES = {"Content-Type": "application/octet-stream"}
_PROXY_HEADERS = (
    b"\r\nUser-Agent: python-requests/2.32.3\r\nAccept: */*\r\nAccept-Encoding: gzip, deflate\r\n"
    b"X-Forwarded-For: 10.%d.%d.%d\r\nX-Request-Id: %036x\r\ntraceparent: 00-%032x-%016x-00\r\n"
)


class Refused(Exception):
    """The reply was not a 200."""


@dataclass(frozen=True)
class Post:
    path: str
    body: bytes
    headers: Mapping[str, str] = field(default_factory=lambda: {"Content-Type": "application/json"})
    tls_pem: str = ""  # the path of the server's certificate, if it has one

    def __bytes__(self) -> bytes:
        headers = {"Host": HOST, "Content-Length": len(self.body), **self.headers}
        lines = [f"POST {self.path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
        return "\r\n".join([*lines, "", ""]).encode() + self.body

    def send(self, port: int) -> bytes:
        """The reply's body, less any JSON that precedes binary tensors."""
        with contextlib.closing(self._connection(port)) as connection:
            connection.request("POST", self.path, self.body, dict(self.headers))
            reply = connection.getresponse()
            body = reply.read()
        if reply.status != 200:
            raise Refused(f"{reply.status} {body[:300]!r}")
        return body[int(reply.getheader(JSON_LENGTH_HEADER, 0)) :]

    def _connection(self, port: int) -> http.client.HTTPConnection:
        if not self.tls_pem:
            return http.client.HTTPConnection(HOST, port, timeout=60)
        context = ssl.create_default_context(cafile=self.tls_pem)
        return http.client.HTTPSConnection(HOST, port, timeout=60, context=context)


def through_proxy(request: bytes) -> bytes:
    """The request with a client's usual headers, and a forwarded address, id and trace of its own."""
    headers = _PROXY_HEADERS % (*random.randbytes(3), *map(random.getrandbits, (144, 128, 64)))
    return request.replace(b"\r\n", headers, 1)


def v2_post(
    model: str, wire: str, x: Any, timeout_micros: int | None = None, request_id: str | None = None
) -> Post:
    """In the Open Inference Protocol."""
    path, inputs = f"/v2/models/{model}/infer", named_inputs(x)
    message: dict[str, Any] = {"id": request_id} if request_id else {}
    message["inputs"] = [_v2_tensor(wire, name, array) for name, array in inputs.items()]
    if timeout_micros:
        message["parameters"] = {"timeout": timeout_micros}
    if wire == "json":
        return Post(path, orjson.dumps(message))
    message["outputs"] = [{"name": "y", "parameters": {"binary_data": True}}]
    head = orjson.dumps(message)
    body = b"".join([head, *(array.tobytes() for array in inputs.values())])
    return Post(path, body, {**_BYTES, JSON_LENGTH_HEADER: str(len(head))})


def _v2_tensor(wire: str, name: str, array: Any) -> dict[str, Any]:
    tensor = {"name": name, "shape": array.shape, "datatype": "FP32"}
    if wire == "json":
        return {**tensor, "data": array.ravel().tolist()}
    return {**tensor, "parameters": {"binary_data_size": array.nbytes}}


def predict_post(model: str, x: Any) -> Post:
    """In TF Serving's REST API, where a row with several inputs is a record."""
    names = x.dtype.names
    instances = [dict(zip(names, row, strict=True)) if names else row for row in x.tolist()]
    return Post(f"/v1/models/{model}:predict", orjson.dumps({"instances": instances}))


def embeddings_post(path: str, model: str, texts: Any) -> Post:
    """In OpenAI's API."""
    (text,) = texts
    return Post(path, orjson.dumps({"model": model, "input": text}))


def row_post(path: str, wire: str, x: Any) -> Post:
    """One bare row, labelled as bytes so that no framework parses it before servers/row_codec.py does."""
    (row,) = x
    return Post(path, row.tobytes() if wire == "binary" else orjson.dumps(row.tolist()), _BYTES)


def read_numbers(wire: str, body: bytes) -> Any:
    """The outputs in a reply to any of these requests for one row, flat and end to end."""
    if wire == "binary":
        return np.frombuffer(body, np.float32)
    match orjson.loads(body):
        case {"outputs": tensors}:
            outputs = [tensor["data"] for tensor in tensors]
        case {"data": [{"embedding": vector}]}:
            outputs = [vector]
        case {"predictions": [row]} | row:
            outputs = list(row.values()) if isinstance(row, dict) else [row]
    return np.concatenate([np.ravel(output) for output in outputs])
