"""Runs the Triton server that nvidia-pytriton bundles, directly, on a Python-backend model."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness.environments import ROOT, site_packages
from benchmarks.harness.wire import HOST
from benchmarks.servers.setup import Setup
from benchmarks.servers.workloads import WORKLOADS, row_shape


@contextmanager
def triton_command(venv: Path, setup: Setup, grpc_port: int = 0) -> Iterator[list[str]]:
    """Lays out Triton's files beforehand, so that copying them is no part of its start-up time."""
    bundle = site_packages(venv) / "pytriton" / "tritonserver"
    with TemporaryDirectory(prefix="triton") as name:
        folder = Path(name)
        backend = shutil.copytree(bundle / "backends" / "python", folder / "backends" / "python")
        # The wheel has a stub for each Python version, but none where the backend looks for it.
        python_version = site_packages(venv).parent.name.removeprefix("python")
        shutil.copy(bundle / "python_backend_stubs" / python_version / "triton_python_backend_stub", backend)
        _write_model(folder / "models" / "model", setup)
        try:
            yield [
                str(bundle / "bin" / "tritonserver"),
                f"--model-repository={folder / 'models'}",
                f"--backend-directory={folder / 'backends'}",
                f"--backend-config=python,shm-region-prefix-name={folder.name}_",
                f"--http-address={HOST}",
                f"--http-port={setup.port}",
                *(
                    [f"--grpc-address={HOST}", f"--grpc-port={grpc_port}"]
                    if grpc_port
                    else ["--allow-grpc=false"]
                ),
                "--allow-metrics=false",
            ]
        finally:
            for region in Path("/dev/shm").glob(f"{folder.name}_*"):  # a killed Triton leaves them
                region.unlink()


def triton_library_path(venv: Path) -> str:
    return f"{sys.base_prefix}/lib:{site_packages(venv) / 'nvidia_pytriton.libs'}"


def _write_model(folder: Path, setup: Setup) -> None:
    # The stub ignores PYTHONPATH, so what the model imports is put beside it.
    sources = shutil.copytree(ROOT / "benchmarks" / "servers", folder / "1" / "benchmarks" / "servers")
    shutil.copy(sources / "on_triton.py", folder / "1" / "model.py")
    workload = WORKLOADS[setup.workload]
    (folder / "config.pbtxt").write_text(f"""
        backend: "python"
        max_batch_size: {setup.max_batch_size}
        input [{{ name: "x" data_type: TYPE_FP32 dims: {row_shape(workload.inputs["x"])} }}]
        output [{{ name: "y" data_type: TYPE_FP32 dims: {row_shape(workload.outputs["y"])} }}]
        instance_group [{{ count: 1 kind: KIND_CPU }}]
        dynamic_batching {{
            max_queue_delay_microseconds: {setup.wait_ms * 1000}
            default_queue_policy {{ default_timeout_microseconds: {setup.queue_timeout_ms * 1000} }}
        }}
    """)
