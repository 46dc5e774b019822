"""A template that holds anything but memory is not forked from."""

import json
import subprocess
import sys

import pytest

HAZARDS = {
    "import decimal; open(__file__).close(); os.system('')": None,
    "threading.Thread(target=time.sleep, args=[60], daemon=True).start()": "starts a thread",
    "kept = open(os.devnull)": "leaves a file, device or connection open",
    "kept = mmap.mmap(-1, 1)": "makes shared memory",
    "kept = tempfile.TemporaryDirectory(dir='.')": "makes a temporary folder",
    "kept = subprocess.Popen(['sleep', '60'])": "starts a process",
    "import users_helper": "runs a model's own code",
    "kept = unbatch.model(inputs={'x': 'int64'}, outputs={'y': 'int64'}, name='m')(lambda x: x)": (
        "runs a model's own code"
    ),
}
TRY_EACH = """
import json, os, sys
from unbatch.workers.sharing.template_process import Libraries

for name in sys.argv[1:]:
    if not os.fork():
        os.setpgrp()
        print(json.dumps(Libraries().load([name], [os.path.abspath("site-packages")])), flush=True)
        os.killpg(0, 9)
    os.wait()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks workers.")
def test_each_hazard_is_found(tmp_path):
    (tmp_path / "users_helper.py").touch()
    (tmp_path / "site-packages").mkdir()
    names = [f"library_{at}" for at in range(len(HAZARDS))]
    for name, code in zip(names, HAZARDS, strict=True):
        imports = "import mmap, os, subprocess, tempfile, threading, time, unbatch"
        (tmp_path / "site-packages" / f"{name}.py").write_text(f"{imports}\n{code}")

    lines = subprocess.check_output([sys.executable, "-c", TRY_EACH, *names], cwd=tmp_path).splitlines()

    assert list(map(json.loads, lines)) == list(HAZARDS.values())
