"""One client among many threads, tasks or forks."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.serving import until
from unbatch_client import AsyncClient, Client, DeadlineExceeded


def test_each_thread_gets_its_own_answer(server):
    with Client(server.url) as client, ThreadPoolExecutor(32) as threads:
        results = list(threads.map(lambda n: client.infer("affine", [n, 0]), range(500)))

    assert [result["y"][0] for result in results] == [2 * n + 1 for n in range(500)]


async def test_each_task_gets_its_own_answer_and_they_share_batches(server):
    async with AsyncClient(server.url) as client:
        results = await asyncio.gather(
            *(client.infer("affine", [n, 0], parameters={"sleep_s": 0.002}) for n in range(1000))
        )

    assert [result["y"][0] for result in results] == [2 * n + 1 for n in range(1000)]
    assert max(result.batch_size for result in results) > 1


async def held_call(client, gate):
    call = asyncio.create_task(client.infer("affine", [1, 1], parameters={"wait_for": gate.path}))
    await until(gate.is_reached)
    return call


async def test_a_cancelled_call_leaves_no_answer_behind(server, gate):
    async with AsyncClient(server.url, max_connections=1) as client:
        (await held_call(client, gate)).cancel()
        gate.open()

        assert (await client.infer("affine", [5, 5]))["y"].tolist() == [11, 11]


async def test_waiting_for_a_turn_counts_against_the_deadline(gateway, gate):
    async with AsyncClient(gateway.url, max_connections=1) as client:
        slow = await held_call(client, gate)
        with pytest.raises(DeadlineExceeded):
            await client.infer("affine", [2, 2], timeout_micros=20_000)
        gate.open()

        assert (await slow)["y"].tolist() == [3, 3]
    assert len(gateway.posts) == 1


def test_a_forked_child_opens_a_connection_of_its_own(gateway):
    script = """
import os, sys
from unbatch_client import Client
client = Client(sys.argv[1])
client.infer("affine", [1, 2])
if os.fork():
    os.wait()
client.infer("affine", [1, 2])
"""
    subprocess.run([sys.executable, "-c", script, gateway.url], check=True)

    assert (len(gateway.posts), len(gateway.client_ports)) == (3, 2)
