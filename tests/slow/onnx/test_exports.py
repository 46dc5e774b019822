"""Real exports give through the server what they give in ONNX Runtime, alone and under concurrency."""

import asyncio
import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from tests.slow.onnx import table_exports, torch_exports
from tests.support.onnx_graphs import assert_same, run_session
from tests.support.serving import ServerProcess
from unbatch_client import AsyncClient, Client

EXPORTS = table_exports.EXPORTS | torch_exports.EXPORTS
CALLERS = 32

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module", autouse=True)
def text_locale(tmp_path_factory):
    """Text pipelines ask for en_US.UTF-8. This supplies it as the image does."""
    folder = tmp_path_factory.mktemp("locales")
    if Path("/usr/lib/locale/C.utf8").exists():
        (folder / "en_US.utf8").symlink_to("/usr/lib/locale/C.utf8")
        os.environ["LOCPATH"] = str(folder)


@pytest.mark.parametrize("name", EXPORTS)
async def test_an_export_answers_as_it_does_in_onnx_runtime(name, tmp_path):
    export, path, random = EXPORTS[name], tmp_path / "model.onnx", np.random.default_rng(0)
    np.random.seed(0)
    torch.manual_seed(0)
    export.save(path)
    session = onnxruntime.InferenceSession(path)
    flags = [text for key, value in export.settings.items() for text in (f"--{key}", value)]

    def request(rows):
        feeds = export.draw(random, export.rows or rows)
        # A map is one row, and so it goes in a list.
        sent = {key: [value] if isinstance(value, dict) else value for key, value in feeds.items()}
        return sent, run_session(session, feeds)

    with ServerProcess(path, *flags, "--batch-timeout-micros", 5000) as server:
        with Client(server.url) as client:
            for sent, expected in map(request, (1, 2, 7, 100)):  # the last is more than a batch
                assert_same(client.infer("model", sent), expected)
                body = {"inputs": {key: np.asarray(value).tolist() for key, value in sent.items()}}
                outputs = server.http.post("/v1/models/model:predict", json=body).json()["outputs"]
                assert_same(outputs if len(expected) > 1 else dict.fromkeys(expected, outputs), expected)

        requests = [request(1 + at % 3) for at in range(CALLERS)]
        async with AsyncClient(server.url) as client:
            results = await asyncio.gather(*(client.infer("model", sent) for sent, _ in requests))
        for result, (_, expected) in zip(results, requests, strict=True):
            assert_same(result, expected)
        assert (max(result.batch_size for result in results) > max(3, export.rows or 0)) == export.is_batched
        assert "Traceback" not in server.log
