"""PyTriton's ModelClient, which has an environment of its own."""

import json
import subprocess

import pytest

from tests.support.docs_examples import REPOSITORY

PROGRAM = """
import json, sys, numpy as np
from pytriton.client import ModelClient
url, model, call = sys.argv[1:]
with ModelClient(url, model, init_timeout_s=10) as client:
    print(json.dumps({name: value.tolist() for name, value in eval(call).items()}, default=bytes.decode))
"""


@pytest.mark.parametrize(
    ("model", "call", "outputs"),
    [
        ("affine", "infer_batch(np.float32([[1, 2]]), parameters={'scale': 3})", {"y": [[4, 7]]}),
        (
            "loan",
            "infer_batch(age=np.int32([[30], [40]]), income=np.float32([[1], [2]]))",
            {"score": [31, 42]},
        ),
        ("team/count", "infer_sample(np.int8([2]))", {"next": 3, "is_even": True}),
        ("embed", "infer_sample(text=np.array([b'banana']))", {"vector": [6, 3, 0.1]}),
        ("shout", "infer_sample(np.array([b'hi']))", {"loud": ["HI"]}),
        ("nonzero", "infer_batch(np.int64([[5, 0]]))", {"kept": [[5]], "kept_lengths": [1]}),
    ],
)
def test_it_reads_the_config_and_infers(server, model, call, outputs):
    command = [
        REPOSITORY / ".clients/pytriton/bin/python",
        "-c",
        PROGRAM,
        server.url,
        model,
        f"client.{call}",
    ]
    run = subprocess.run(command, capture_output=True, text=True, timeout=60)

    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout) == outputs
