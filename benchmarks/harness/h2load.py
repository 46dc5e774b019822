"""Closed-loop gRPC load from h2load, which takes far less of the machine than a gRPC client would."""

import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass

import grpc

from benchmarks.harness.report import Figures
from benchmarks.harness.wire import HOST, Refused

_CONNECTIONS = 8
_PREFIX_BYTES = 5  # before each message
_UNITS_S = {"s": 1, "ms": 1e-3, "us": 1e-6}


@dataclass(frozen=True)
class Rpc:
    """A ModelInfer, or a ModelStreamInfer that sends the message many times."""

    message: bytes
    repeats: int = 1

    @property
    def path(self) -> str:
        return f"/inference.GRPCInferenceService/{'ModelInfer' if self.repeats == 1 else 'ModelStreamInfer'}"

    def send(self, port: int) -> bytes:
        """The reply to one message."""
        with grpc.insecure_channel(f"{HOST}:{port}") as channel:
            try:
                (reply,) = channel.stream_stream(self.path)(iter([self.message]), timeout=60)
            except grpc.RpcError as error:
                raise Refused(str(error)) from None
        return bytes(reply)


def run_h2load(port: int, rpc: Rpc, open_calls: int, messages: float) -> Figures:
    """Sends about so many messages. Gives replies `per_s`, and `errors` if any wasn't the usual reply."""
    if not shutil.which("h2load"):
        raise SystemExit("This benchmark needs h2load. On Debian or Ubuntu: apt install nghttp2-client")
    calls = max(round(messages / rpc.repeats), open_calls)
    with tempfile.NamedTemporaryFile() as body:
        body.write((len(rpc.message).to_bytes(_PREFIX_BYTES, "big") + rpc.message) * rpc.repeats)
        body.flush()
        options = f"-n {calls} -c {_CONNECTIONS} -m {open_calls // _CONNECTIONS} -d {body.name}".split()
        headers = ["-H", "content-type: application/grpc", "-H", "te: trailers"]
        command = ["h2load", *options, *headers, f"http://{HOST}:{port}{rpc.path}"]
        output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    found = re.search(r"finished in ([\d.]+)(\w+),.*\((\d+)\) data", output, re.DOTALL)
    assert found, output
    # h2load knows nothing of gRPC's statuses, but an error has another length than a reply.
    replies = int(found[3]) / (_PREFIX_BYTES + len(rpc.send(port)))
    seconds = float(found[1]) * _UNITS_S[found[2]]
    return {"per_s": replies / seconds, "errors": float(replies != calls * rpc.repeats)}
