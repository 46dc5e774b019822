"""What three replicas gain over one, behind HAProxy with docker/haproxy.cfg.

The model sleeps, as if it waited for a GPU, so that the replicas don't compete for this machine's cores.
"""

import contextlib
import os
import shutil
import sys
import time

import numpy as np

import unbatch
from benchmarks.harness.environments import ROOT
from benchmarks.harness.process import ServerProcess, free_port
from benchmarks.harness.report import Figures, Report, argument_parser, number, verdict
from benchmarks.harness.trials import in_rounds
from benchmarks.harness.wire import HOST, v2_post
from benchmarks.harness.wrk import RequestPool, run_wrk
from benchmarks.servers.workloads import endless_rows
from unbatch_client.wire.datatypes import Array

_BATCH_S = 0.02
_BATCH_ROWS = 8
_CONNECTIONS = 96
_WARM_UP_S = 1  # long enough for HAProxy to check every replica
_MIN_GAIN = 2.7
_POST = v2_post("sleeper", "json", np.zeros((1, 16), np.float32))


@unbatch.model(inputs={"x": "float32[16]"}, outputs={"y": "float32[16]"}, max_batch_size=_BATCH_ROWS)
def sleeper(x: Array) -> Array:
    time.sleep(_BATCH_S)
    return x


def replica(port: int) -> ServerProcess:
    command = [sys.executable, "-m", "unbatch", "serve", "benchmarks.replicas:sleeper", "--port", str(port)]
    return ServerProcess(command, {**os.environ, "PYTHONPATH": str(ROOT)}, port, _POST)


def haproxy(replica_ports: list[int]) -> ServerProcess:
    port = free_port()
    ports = {"LISTEN": port, "NAMESERVER": free_port()}
    ports |= {f"REPLICA_{place}": replica_port for place, replica_port in enumerate(replica_ports, 1)}
    addresses = {name: f"{HOST}:{value}" for name, value in ports.items()}
    command = ["haproxy", "-f", str(ROOT / "docker" / "haproxy.cfg")]
    return ServerProcess(command, os.environ | addresses, port, _POST)


def measure(replicas: int, seconds: float) -> Figures:
    with contextlib.ExitStack() as stack:
        ports = [stack.enter_context(replica(free_port())).port for _ in range(replicas)]
        unused_ports = [free_port() for _ in range(3 - replicas)]
        proxy = stack.enter_context(haproxy(ports + unused_ports))
        pool = RequestPool(v2_post("sleeper", "json", x) for x in endless_rows("tiny"))
        run_wrk(proxy.port, pool, _CONNECTIONS, _WARM_UP_S)
        return run_wrk(proxy.port, pool, _CONNECTIONS, seconds)


def main() -> None:
    report = Report("replicas", argument_parser(__doc__, ["sleeper"], seconds=5))
    if not shutil.which("haproxy"):
        raise SystemExit("This benchmark needs haproxy on the PATH. `make test-deployment` installs it.")
    report.describe([])
    one, three = in_rounds(report, "replicas", (1, 3), measure).values()
    gain, errors = three["per_s"] / one["per_s"], one["errors"] + three["errors"]
    row = {
        "One replica, req/s": number(one["per_s"]),
        "Three replicas, req/s": number(three["per_s"]),
        "Errors": errors,
        "Gain": f"{gain:.2f}x",
        "Verdict": verdict(gain >= _MIN_GAIN and not errors),
    }
    load = f"{_BATCH_S * 1000:g} ms per batch of {_BATCH_ROWS}, {_CONNECTIONS} connections"
    report.table(f"{load}: three replicas give at least {_MIN_GAIN}x", [row])


if __name__ == "__main__":
    main()
