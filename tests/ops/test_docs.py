"""What docs/ops.md and its example promise."""

import asyncio
import runpy
import subprocess
import sys

import httpx

from tests.support.docs_examples import REPOSITORY, run_examples


def test_the_examples_in_the_manual_run():
    run_examples("docs/ops.md")


def test_the_operations_import_no_library_but_numpy():
    script = """
import sys
before = set(sys.modules)
import unbatch.ops
print(*sorted({name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names))
"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout

    assert [name for name in loaded.split() if not name.startswith("_")] == [
        "numpy",
        "unbatch",
        "unbatch_client",
    ]


async def post_together(*points):
    app = runpy.run_path(str(REPOSITORY / "examples/fastapi_app/app.py"))["app"]
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app") as client:
        return await asyncio.gather(*(client.post("/nearest", json={"point": point}) for point in points))


async def test_the_fastapi_example_gives_each_request_its_own_answer():
    *replies, malformed = await post_together([1, 0, 0], [0, 0.1, 0.9], [1, 1, 0], [1, 0])

    assert [reply.json()["color"] for reply in replies] == ["red", "blue", "yellow"]
    assert malformed.status_code == 422
