"""Each client library, used as well as it can be: binary tensors, kept connections, reused objects."""

import asyncio
import itertools
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import aiohttp
import gevent
import httpx
import numpy as np
import tritonclient.grpc as triton_grpc
import tritonclient.grpc.aio as triton_grpc_aio
import tritonclient.http as triton_http
import tritonclient.http.aio as triton_http_aio

from benchmarks.clients.callers import CALLERS, Call, Callers
from benchmarks.harness.wire import HOST
from unbatch_client import AsyncClient, Client
from unbatch_client.wire.codec import JSON_LENGTH_HEADER

SDK_TASKS, SDK_THREADS = "unbatch_client, tasks", "unbatch_client, threads"


class Ports(NamedTuple):
    http: int
    grpc: int


async def sdk_tasks(ports: Ports, callers: Callers) -> None:
    async with AsyncClient(f"{HOST}:{ports.http}", retries=0) as client:

        async def call(x: Any) -> Any:
            return (await client.infer("model", {"x": x}))["y"]

        await callers.in_tasks(call)


def sdk_threads(ports: Ports, callers: Callers) -> None:
    with Client(f"{HOST}:{ports.http}", retries=0) as client:
        callers.in_threads(lambda: callers.loop(lambda x: client.infer("model", {"x": x})["y"]))


def triton_http_greenlets(ports: Ports, callers: Callers) -> None:
    """Its own `async_infer` sleeps for 10 ms in each call, so these greenlets call `infer`."""
    with triton_http.InferenceServerClient(f"{HOST}:{ports.http}", concurrency=CALLERS) as client:
        calls = [_triton_call(client, triton_http, callers) for _ in range(CALLERS)]
        gevent.joinall([gevent.spawn(callers.loop, call) for call in calls], raise_error=True)


def triton_http_threads(ports: Ports, callers: Callers) -> None:
    """Threads can't share this client, so each has its own."""

    def caller() -> None:
        with triton_http.InferenceServerClient(f"{HOST}:{ports.http}") as client:
            callers.loop(_triton_call(client, triton_http, callers))
        gevent.get_hub().destroy()  # or the thread's event loop would keep its files open

    callers.in_threads(caller)


async def triton_http_tasks(ports: Ports, callers: Callers) -> None:
    async with triton_http_aio.InferenceServerClient(f"{HOST}:{ports.http}") as client:
        await callers.in_tasks(_triton_async_call(client, triton_http, callers))


def triton_grpc_threads(ports: Ports, callers: Callers) -> None:
    with triton_grpc.InferenceServerClient(f"{HOST}:{ports.grpc}") as client:
        callers.in_threads(lambda: callers.loop(_triton_call(client, triton_grpc, callers)))


async def triton_grpc_tasks(ports: Ports, callers: Callers) -> None:
    async with triton_grpc_aio.InferenceServerClient(f"{HOST}:{ports.grpc}") as client:
        await callers.in_tasks(_triton_async_call(client, triton_grpc, callers))


def triton_grpc_callbacks(ports: Ports, callers: Callers) -> None:
    def send(x: Any, on_answer: Callable[[Any], None]) -> None:
        tensor = triton_grpc.InferInput("x", callers.shape, "FP32").set_data_from_numpy(x)
        client.async_infer("model", [tensor], lambda result, error: on_answer(result.as_numpy("y")))

    with triton_grpc.InferenceServerClient(f"{HOST}:{ports.grpc}") as client:
        callers.in_callbacks(send)


def triton_grpc_stream(ports: Ports, callers: Callers) -> None:
    """All the callers share one stream, and an answer finds its caller by the request's id."""
    waiting: dict[str, Callable[[Any], None]] = {}
    ids = map(str, itertools.count())

    def send(x: Any, on_answer: Callable[[Any], None]) -> None:
        waiting[id := next(ids)] = on_answer
        tensor = triton_grpc.InferInput("x", callers.shape, "FP32").set_data_from_numpy(x)
        client.async_stream_infer("model", [tensor], request_id=id)

    with triton_grpc.InferenceServerClient(f"{HOST}:{ports.grpc}") as client:
        client.start_stream(lambda result, error: waiting.pop(result.get_response().id)(result.as_numpy("y")))
        callers.in_callbacks(send)


def _triton_call(client: Any, library: Any, callers: Callers) -> Call:
    tensor = library.InferInput("x", callers.shape, "FP32")
    return lambda x: client.infer("model", [tensor.set_data_from_numpy(x)]).as_numpy("y")


def _triton_async_call(client: Any, library: Any, callers: Callers) -> Call:
    """Tasks can share one input object, since the client reads it before it first waits."""
    tensor = library.InferInput("x", callers.shape, "FP32")

    async def call(x: Any) -> Any:
        return (await client.infer("model", [tensor.set_data_from_numpy(x)])).as_numpy("y")

    return call


class BareRequests:
    """The least that a plain HTTP library needs: the JSON is written once, and the reply's is skipped."""

    def __init__(self, ports: Ports, shape: list[int]) -> None:
        size = {"binary_data_size": 4 * int(np.prod(shape))}
        tensor = {"name": "x", "datatype": "FP32", "shape": shape, "parameters": size}
        self._json = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
        self._rows = shape[0]
        self.url = f"http://{HOST}:{ports.http}/v2/models/model/infer"
        self.headers = {JSON_LENGTH_HEADER: str(len(self._json))}

    def body(self, x: Any) -> bytes:
        return self._json + x.data

    def output(self, headers: Any, body: bytes) -> Any:
        return np.frombuffer(body, np.float32, offset=int(headers[JSON_LENGTH_HEADER])).reshape(
            self._rows, -1
        )


async def aiohttp_tasks(ports: Ports, callers: Callers) -> None:
    bare = BareRequests(ports, callers.shape)
    async with aiohttp.ClientSession(headers=bare.headers, raise_for_status=True) as session:

        async def call(x: Any) -> Any:
            async with session.post(bare.url, data=bare.body(x)) as response:
                return bare.output(response.headers, await response.read())

        await callers.in_tasks(call)


def httpx_threads(ports: Ports, callers: Callers) -> None:
    """From tasks, httpx is slower still."""
    bare = BareRequests(ports, callers.shape)
    limits = httpx.Limits(max_keepalive_connections=CALLERS)
    with httpx.Client(headers=bare.headers, limits=limits, trust_env=False) as client:

        def call(x: Any) -> Any:
            response = client.post(bare.url, content=bare.body(x)).raise_for_status()
            return bare.output(response.headers, response.content)

        callers.in_threads(lambda: callers.loop(call))


def _on_new_loop(run: Callable[[Ports, Callers], Any]) -> Callable[[Ports, Callers], None]:
    return lambda ports, callers: asyncio.run(run(ports, callers))


CLIENTS = {
    SDK_TASKS: _on_new_loop(sdk_tasks),
    SDK_THREADS: sdk_threads,
    "tritonclient.http, greenlets": triton_http_greenlets,
    "tritonclient.http, threads": triton_http_threads,
    "tritonclient.http.aio, tasks": _on_new_loop(triton_http_tasks),
    "tritonclient.grpc, threads": triton_grpc_threads,
    "tritonclient.grpc, callbacks": triton_grpc_callbacks,
    "tritonclient.grpc, one stream": triton_grpc_stream,
    "tritonclient.grpc.aio, tasks": _on_new_loop(triton_grpc_tasks),
    "Bare aiohttp, tasks": _on_new_loop(aiohttp_tasks),
    "Stock httpx, threads": httpx_threads,
}
