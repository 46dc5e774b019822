"""Unbatch's gRPC beside Triton's and a bare grpc.aio handler, and what an open gRPC port costs HTTP."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from tritonclient.grpc import InferResult
from tritonclient.grpc.service_pb2 import ModelInferRequest, ModelInferResponse, ModelStreamInferResponse

from benchmarks.harness.contenders import Contender, Triton, Unbatch
from benchmarks.harness.h2load import Rpc, run_h2load
from benchmarks.harness.process import ServerProcess, free_port
from benchmarks.harness.report import Figures, Report, argument_parser, number, verdict
from benchmarks.harness.trials import Turn, in_rounds, only_sound, standing_by
from benchmarks.harness.triton import triton_command
from benchmarks.harness.wire import HOST
from benchmarks.harness.wrk import RequestPool
from benchmarks.servers.setup import Setup
from benchmarks.servers.workloads import WORKLOADS, random_rows

BARE = "Bare grpc.aio"
_GRPC = ["grpcio", "grpcio-reflection"]
_WARM_UP_MESSAGES, _WARM_UP_S = 200, 0.3
_SAME_SPEED = 0.97  # what two runs of one server can differ by


@dataclass(frozen=True)
class Case:
    workload: str
    rival: str
    least_ratio: float = 1
    open_calls: int = 64
    messages_per_call: int = 1
    rows: int = 1


CASES = {
    "tiny": Case("tiny", BARE, 0.9),
    "mlp": Case("mlp", BARE, 0.9),
    "tiny-streams": Case("tiny", Triton.name, open_calls=8, messages_per_call=256),
    "mlp-streams": Case("mlp", Triton.name, open_calls=8, messages_per_call=256),
    "image": Case("image", Triton.name, open_calls=16),
}


def _command(name: str, contender: Contender, setup: Setup, grpc_port: int) -> Any:
    if name == BARE:
        return nullcontext([contender.python, "-m", "benchmarks.servers.on_grpc_aio", f"{HOST}:{grpc_port}"])
    if isinstance(contender, Triton):
        return triton_command(contender.venv, setup, grpc_port)
    return Unbatch(_GRPC, [f"--grpc-port={grpc_port}"]).command(setup)


@contextmanager
def grpc_standing_by(name: str, contender: Contender, case: Case, setup: Setup) -> Iterator[Turn]:
    """Starts, checks and warms up a server. It is suspended between its turns."""
    x, port, setup = random_rows(case.workload, case.rows), free_port(), replace(setup, port=free_port())
    tensor = {"name": "x", "datatype": "FP32", "shape": x.shape}
    message = ModelInferRequest(model_name="model", inputs=[tensor], raw_input_contents=[x.tobytes()])
    rpc = Rpc(message.SerializeToString(), case.messages_per_call)
    with (
        _command(name, contender, setup, port) as command,
        ServerProcess(command, contender.environment(setup), port, Rpc(rpc.message)) as server,
    ):
        if name != BARE:
            expected = WORKLOADS[case.workload].build(np)(x.astype(np.float64))
            np.testing.assert_allclose(_answer(rpc, port), expected, rtol=1e-4, atol=1e-4, err_msg=name)
        figures = run_h2load(port, rpc, case.open_calls, _WARM_UP_MESSAGES)
        server.suspend()

        def take_turn(seconds: float) -> Figures:
            nonlocal figures
            with server.resumed():
                figures = run_h2load(port, rpc, case.open_calls, figures["per_s"] * seconds)
            return figures | {"longest_silence_s": 0}  # which h2load doesn't report

        take_turn(_WARM_UP_S)
        yield only_sound(name, take_turn) if isinstance(contender, Triton) else take_turn


def _answer(rpc: Rpc, port: int) -> Any:
    reply = rpc.send(port)
    if rpc.repeats > 1:
        return InferResult(ModelStreamInferResponse.FromString(reply).infer_response).as_numpy("y")
    return InferResult(ModelInferResponse.FromString(reply)).as_numpy("y")


def measure(report: Report, label: str, ours: Unbatch, triton: Triton) -> dict[str, str]:
    case = CASES[label]
    setup = Setup(case.workload)
    servers: dict[str, tuple[Contender, Setup]] = {ours.name: (ours, setup), BARE: (ours, setup)}
    servers |= {f"{triton.name} {tuning}": (triton, replace(setup, **tuning)) for tuning in triton.tunings}
    with ExitStack() as stack:
        turns = {
            name: stack.enter_context(grpc_standing_by(name, contender, case, own_setup))
            for name, (contender, own_setup) in servers.items()
        }
        measured = in_rounds(report, label, turns, lambda name, seconds: turns[name](seconds))
    per_s = {name: 0 if figures["errors"] else figures["per_s"] for name, figures in measured.items()}
    best = {
        name: max(per_s[each] for each in per_s if each.startswith(name))
        for name in (ours.name, triton.name, BARE)
    }
    return {
        "Case": label,
        **{name: number(rate) if rate else "failed" for name, rate in best.items()},
        "Ratio to Triton": f"{best[ours.name] / best[triton.name]:.2f}" if best[triton.name] else "",
        "Target": f"at least {case.least_ratio}x {case.rival}",
        "Verdict": verdict(best[ours.name] >= case.least_ratio * best[case.rival] > 0),
    }


def measure_http(report: Report) -> dict[str, str]:
    setup, variants = Setup("tiny"), {"Closed": Unbatch(_GRPC), "Open": Unbatch(_GRPC, ["--grpc-port=0"])}
    pool = RequestPool(variants["Closed"].posts(setup))
    with ExitStack() as stack:
        turns = {
            name: stack.enter_context(standing_by(each, setup, pool, 64)) for name, each in variants.items()
        }
        measured = in_rounds(report, "http", turns, lambda name, seconds: turns[name](seconds))
    ratio = measured["Open"]["per_s"] / measured["Closed"]["per_s"]
    rates = {f"gRPC port {name.lower()}": number(figures["per_s"]) for name, figures in measured.items()}
    return {**rates, "Ratio": f"{ratio:.2f}", "Verdict": verdict(ratio >= _SAME_SPEED)}


def main() -> None:
    report = Report("grpc", argument_parser(__doc__, [*CASES, "http"], seconds=1, rounds=5))
    ours, triton, cases = Unbatch(_GRPC), Triton(), report.arguments.cases
    report.describe([ours, triton])
    if rows := [measure(report, label, ours, triton) for label in cases if label in CASES]:
        report.table("Requests a second over gRPC", rows)
    if "http" in cases:
        report.table("Requests a second over HTTP, tiny JSON", [measure_http(report)])


if __name__ == "__main__":
    main()
