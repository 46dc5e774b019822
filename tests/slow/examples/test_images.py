"""The image example, against transformers called directly."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import transformers
from PIL import Image, ImageDraw

from tests.support.docs_examples import REPOSITORY
from tests.support.serving import ServerProcess, wait_until


@pytest.fixture(scope="module")
def server():
    with ServerProcess(f"{REPOSITORY}/examples/images/model.py:classify", wait=False) as server:
        wait_until(lambda: "is serving on" in server.log or server.process.poll() is not None, timeout_s=600)
        yield server


def drawing(seed, size):
    """A JPEG of coloured discs."""
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", size, tuple(rng.integers(256, size=3).tolist()))
    for _ in range(1 + 10 * seed):
        centre, colour = (rng.random(2) * size).tolist(), tuple(rng.integers(256, size=3).tolist())
        ImageDraw.Draw(image).circle(centre, rng.uniform(10, 90), colour)
    image.save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def classify(server, jpeg):
    return server.http.post("/v1/models/classify:predict", files={"image": jpeg}, data={"k": 5})


def test_callers_get_the_librarys_labels_and_a_corrupt_file_fails_alone(server):
    sizes = [(256, 256), (640, 512), (512, 768), (1024, 512), (512, 512)]
    jpegs = [drawing(seed, size) for seed, size in enumerate(sizes)]
    direct = transformers.pipeline("image-classification", "microsoft/resnet-50")

    with ThreadPoolExecutor(6) as threads:
        *replies, corrupt = threads.map(lambda jpeg: classify(server, jpeg), [*jpegs, jpegs[1][:900]])

    for jpeg, reply in zip(jpegs, replies, strict=True):
        (labels,), expected = reply.json()["predictions"], direct(Image.open(io.BytesIO(jpeg)), top_k=5)
        assert [each["label"] for each in labels] == [each["label"] for each in expected]
        assert [each["score"] for each in labels] == pytest.approx(
            [each["score"] for each in expected], rel=1e-2
        )
    assert corrupt.status_code == 400
    assert corrupt.json()["error"].startswith("Step 'decode': The image can't be read")
