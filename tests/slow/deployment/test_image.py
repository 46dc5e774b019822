"""The Dockerfile, built and run."""

import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.datasets import load_digits
from tritonclient.grpc import InferenceServerClient

from tests.api.grpc.calling import inputs
from tests.slow.deployment.image import BASE_IMAGE, Builder, pid_1
from tests.slow.deployment.programs import DOCKER, MODELS, REPOSITORY, run, status_of
from tests.slow.deployment.traffic import double, is_computing
from tests.support.serving import free_port, make_certificate, wait_until
from unbatch_client import Client
from unbatch_client.errors import ModelError

ON_OUR_BASE = ("--build-arg", f"BASE_IMAGE={BASE_IMAGE}")


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    yield Builder(folder)
    shutil.rmtree(folder)  # gigabytes, which pytest would keep


@pytest.fixture(scope="module")
def image(builder):
    return builder.build("localhost/unbatch", REPOSITORY, *ON_OUR_BASE)


@pytest.fixture
def models(tmp_path):
    """A folder for /models, as a user would mount it."""
    tmp_path.chmod(0o755)
    shutil.copy(MODELS, tmp_path)
    return tmp_path


def check_health(image, port, **env):
    kind, *program = image.config["Healthcheck"]["Test"]
    assert kind == "CMD"
    command = image.command(*program, env={"UNBATCH_PORT": port, **env})
    return subprocess.run(command, capture_output=True, text=True)


def test_it_answers_as_a_plain_user_on_a_read_only_root(image):
    digits = load_digits()
    with image.serve() as container, Client(container.url) as client:
        labels = client.infer("digits", digits.data[:100])["label"]
        assert 0 not in pid_1(container).uids()

    assert np.mean(labels == digits.target[:100]) > 0.9


def test_it_serves_grpc_when_asked(image):
    port = free_port()
    with image.serve(env={"UNBATCH_GRPC_PORT": port}), InferenceServerClient(f"127.0.0.1:{port}") as client:
        assert (
            client.infer("digits", inputs(pixels=np.float32(load_digits().data[:1]))).as_numpy("label") == 0
        )


def test_it_listens_beyond_the_container_and_holds_no_build_files(image):
    assert image.env["UNBATCH_HOST"] == "0.0.0.0"
    assert not (image.root / "source").exists()


@pytest.mark.parametrize("entrypoint", [None, ["unbatch"]], ids=["under tini", "as PID 1 itself"])
def test_sigterm_drains(image, models, entrypoint):
    with (
        image.serve("models.py", entrypoint=entrypoint, mounts={models: "/models"}) as container,
        Client(container.url, retries=0) as client,
        ThreadPoolExecutor() as threads,
    ):
        assert check_health(image, container.port).returncode == 0
        call = threads.submit(double, client, wait_for="/models/go")
        wait_until(lambda: is_computing(container))

        pid_1(container).send_signal(signal.SIGTERM)
        wait_until(lambda: status_of(f"{container.url}/v2/health/ready") == 503)
        draining = check_health(image, container.port)
        (models / "go").touch()

        call.result()
        assert container.process.wait(30) == 0
    assert (draining.returncode, draining.stderr) == (1, "The server is not ready (503).\n")
    assert "No answer" in check_health(image, container.port).stderr


def test_the_health_check_passes_with_tls_and_a_key(image, models):
    for file in make_certificate(models):
        file.chmod(0o644)
    env = {"UNBATCH_TLS_CERT": "cert.pem", "UNBATCH_TLS_KEY": "key.pem", "UNBATCH_API_KEY": "secret"}

    with image.serve(env=env, mounts={models: "/models"}) as container:
        assert check_health(image, container.port, **env).returncode == 0


def test_a_dead_workers_children_are_reaped(image, models):
    with image.serve("models.py", mounts={models: "/models"}) as container, Client(container.url) as client:
        with pytest.raises(ModelError):
            double(client, fault="crash")

        wait_until(lambda: [child.name() for child in pid_1(container).children()] == ["unbatch"], 10)


def test_it_has_the_locale_that_onnx_text_pipelines_ask_for(image):
    script = "import locale; print(locale.setlocale(locale.LC_ALL, 'en_US.UTF-8'))"

    assert run(*image.command("python3", "-c", script)).strip() == "en_US.UTF-8"


def test_it_sees_its_cpu_limit(image, models):
    (models / "cpu.max").write_text("100000 100000\n")
    count = "from unbatch.workers.threads import usable_cores; print(usable_cores())"

    unlimited = run(*image.command("python3", "-c", count))
    limited = run(*image.command("python3", "-c", count, mounts={models: "/sys/fs/cgroup"}))

    assert (int(unlimited), int(limited)) == (len(os.sched_getaffinity(0)), 1)


def test_users_can_add_a_model_and_its_dependencies(builder, image):
    own = builder.build("own", DOCKER / "own-model", "--build-arg", "UNBATCH_IMAGE=localhost/unbatch")

    with own.serve() as container, Client(container.url) as client:
        assert list(client.infer("stemmer", ["batches", "running"])["stem"]) == ["batch", "run"]
    assert own.config["User"] == image.config["User"]


@pytest.mark.skipif(not os.environ.get("CUDA_IMAGE"), reason="It takes over 10 GB of disk. Set CUDA_IMAGE=1.")
def test_the_cuda_image_compiles_kernels_and_never_falls_back_to_the_cpu(builder):
    cuda = builder.build("cuda", REPOSITORY, *ON_OUR_BASE, "--target", "cuda")
    compile_kernel = """
from cupy_backends.cuda.libs import nvrtc
program = nvrtc.createProgram('__global__ void one(float *x) { *x = 1; }', "one.cu", [], [])
nvrtc.compileProgram(program, [])
print(nvrtc.getPTX(program))
"""
    assert ".entry" in run(*cuda.command("python3", "-c", compile_kernel, writable_tmp=True))

    without_gpu = cuda.command(*cuda.config["Entrypoint"], "serve", "--port", 0, writable_tmp=True)
    refusal = subprocess.run(without_gpu, capture_output=True, text=True, timeout=120)
    assert refusal.returncode == 1
    assert "The cupy backend can't start" in refusal.stderr
