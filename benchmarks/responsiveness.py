"""How long the largest legal requests and replies hold up small ones, and how quickly health answers.

    python -m benchmarks.responsiveness [--tls] [CASE ...]

Each case is sent once. Meanwhile small requests go, one after another, to the same
model and to another, and the slowest of each is reported. The exit status is 1 if the server itself
held one up for 100 ms. Waiting for the same model's worker also includes its batch, so isn't judged.
"""

import argparse
import contextlib
import gzip
import http.client
import json
import ssl
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from tests.support.serving import ServerProcess, make_certificate

TARGET_MS = 100
BODY_BYTES = 2**26 - 2**10  # max_body_bytes, less room for what surrounds the data
_PROBE_GAP_S = 0.002
_CLEAN_UP_S = 0.3  # freeing a large request's memory counts too

Connect = Callable[[], http.client.HTTPConnection]


@dataclass
class Call:
    model: str
    body: bytes
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


def message(shape: list[int], items: bytes, datatype: str = "FP32", extra: bytes = b"") -> bytes:
    tensor = f'"name":"x","datatype":"{datatype}","shape":{shape}'.encode()
    return b'{%b"inputs":[{%b,"data":[%b]}]}' % (extra, tensor, items)


def repeated(item: bytes, count: int) -> bytes:
    return (item + b",") * (count - 1) + item


def vectors(number: bytes, width: int, nbytes: int = BODY_BYTES) -> Call:
    rows = nbytes // (len(number) + 1) // width
    return Call("vectors", message([rows, width], repeated(number, rows * width)))


def nested(nbytes: int) -> Call:
    row = b"[%b]" % repeated(b"0.5", 16)
    rows = nbytes // (len(row) + 1)
    return Call("vectors", message([rows, 16], repeated(row, rows)))


def strings(count: int) -> Call:
    text = b'"%b"' % ("é".encode() * (BODY_BYTES // count // 2 - 2))
    return Call("strings", message([count], repeated(text, count), "BYTES"))


def binary() -> Call:
    rows = BODY_BYTES // 4096
    tensor = {"name": "x", "datatype": "FP32", "shape": [rows, 1024]}
    tensor["parameters"] = {"binary_data_size": rows * 4096}
    text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    return Call(
        "vectors", text + bytes(rows * 4096), 200, {"Inference-Header-Content-Length": str(len(text))}
    )


def gzipped(call: Call) -> Call:
    return Call(call.model, gzip.compress(call.body, 1), call.status, {"Content-Encoding": "gzip"})


def chunked(call: Call, size: int) -> Call:
    chunks = np.frombuffer(call.body + b" " * (-len(call.body) % size), np.uint8).reshape(-1, size)
    before, after = (np.tile(np.uint8(list(text)), (len(chunks), 1)) for text in (b"%x\r\n" % size, b"\r\n"))
    body = np.hstack([before, chunks, after]).tobytes() + b"0\r\n\r\n"
    return Call(call.model, body, call.status, {"Transfer-Encoding": "chunked"})


def huge_field(form: bytes) -> Call:
    return Call("vectors", message([1, 1], b"1", extra=form % (b"a" * BODY_BYTES)), 413)


CASES: dict[str, Callable[[], Call]] = {
    "rows": lambda: vectors(b"0.12345678", 16),
    "one-digit-numbers": lambda: vectors(b"0", 784),
    "one-giant-row": lambda: vectors(b"0.5", BODY_BYTES // 4),
    "many-tiny-rows": lambda: Call("scalars", message([4_000_000], repeated(b"0.1234567890123", 4_000_000))),
    "nested-lists": lambda: nested(BODY_BYTES),
    "many-strings": lambda: strings(2**18),
    "long-strings": lambda: strings(16),
    "one-giant-string": lambda: strings(1),
    "gzip": lambda: gzipped(vectors(b"0.12345678", 16)),
    "tiny-chunks": lambda: chunked(vectors(b"0.12345678", 16), 16),
    "binary": binary,
    "giant-reply": lambda: Call("expand", message([256], repeated(b"0.1", 256))),
    "huge-id": lambda: huge_field(b'"id":"%b",'),
    "huge-parameter": lambda: huge_field(b'"parameters":{"note":"%b"},'),
    "invalid-at-the-end": lambda: Call("vectors", vectors(b"0.12345678", 16).body[:-1], 400),
    "just-small-enough": lambda: Call("scalars", message([130_000], repeated(b"0", 129_999) + b",NaN")),
}
SMALL = {
    "vectors": Call("vectors", message([1, 1], b"1")),
    "strings": Call("strings", message([1], b'"a"', "BYTES")),
    **{model: Call(model, message([1], b"1")) for model in ("scalars", "expand", "bystander")},
}


def expect(connection: http.client.HTTPConnection, status: int) -> None:
    reply = connection.getresponse()
    start = reply.read(500)
    while reply.read(2**20):  # in pieces, so that this process's other threads aren't held up
        pass
    if reply.status != status:
        raise RuntimeError(f"Expected {status}, but got {reply.status}: {start!r}")


def send(call: Call, connection: http.client.HTTPConnection) -> None:
    connection.request("POST", f"/v2/models/{call.model}/infer", call.body, call.headers)
    expect(connection, call.status)


def ask_health(connection: http.client.HTTPConnection) -> None:
    connection.request("GET", "/v2/health/ready")
    expect(connection, 200)


def slowest_ms_during(
    connect: Connect, work: Callable[..., None], *probes: Callable[..., None]
) -> list[float]:
    """Repeats each probe until `work` has ended. Each gets a connection of its own."""
    all_probing, done = threading.Barrier(len(probes) + 1, timeout=60), threading.Event()

    def repeat(probe: Callable[..., None]) -> float:
        slowest_s = 0.0
        with contextlib.closing(connect()) as connection:
            probe(connection)
            all_probing.wait()
            while not done.wait(_PROBE_GAP_S):
                started_at = time.monotonic()
                probe(connection)
                slowest_s = max(slowest_s, time.monotonic() - started_at)
        return slowest_s * 1e3

    with ThreadPoolExecutor() as pool, contextlib.closing(connect()) as connection:
        probing = [pool.submit(repeat, probe) for probe in probes]
        try:
            all_probing.wait()
            work(connection)
            time.sleep(_CLEAN_UP_S)
        finally:
            done.set()
    return [each.result() for each in probing]


@contextlib.contextmanager
def running_server(tls: bool) -> Iterator[Connect]:
    with tempfile.TemporaryDirectory() as folder:
        flags, connect = [], http.client.HTTPConnection
        if tls:
            certificate, key = make_certificate(Path(folder))
            flags = ["--tls-cert", certificate, "--tls-key", key]
            connect = partial(
                http.client.HTTPSConnection, context=ssl.create_default_context(cafile=certificate)
            )
        with ServerProcess(Path(__file__).with_name("responsiveness_models.py"), *flags) as server:
            yield partial(connect, "127.0.0.1", server.port, timeout=120)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"Default: all. {', '.join(CASES)}")
    parser.add_argument("--tls", action="store_true", help="Measure over HTTPS.")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {', '.join(unknown)}")

    with running_server(arguments.tls) as connect:
        spin = Call("vectors", message([1, 1], b"1", extra=b'"parameters":{"spin_seconds":2},'))
        (worst_ms,) = slowest_ms_during(connect, partial(send, spin), ask_health)
        print(f"Slowest health check while the model spins: {worst_ms:.0f} ms\n")
        print("| Case | Another model (ms) | Same model (ms) |\n|---|---:|---:|")
        for name in arguments.cases or CASES:
            call = CASES[name]()
            other_ms, same_ms = slowest_ms_during(
                connect, *(partial(send, each) for each in (call, SMALL["bystander"], SMALL[call.model]))
            )
            print(f"| {name} | {other_ms:.0f} | {same_ms:.0f} |", flush=True)
            worst_ms = max(worst_ms, other_ms)
    return int(worst_ms >= TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())
