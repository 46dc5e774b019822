"""The most that a server on grpc.aio could do: it answers each message with a fixed one, and has no model."""

import sys
from collections.abc import AsyncIterator
from typing import Any

import grpc
import uvloop

_REPLY = bytes(100)


async def _infer(message: bytes, context: Any) -> bytes:
    return _REPLY


async def _stream_infer(messages: AsyncIterator[bytes], context: Any) -> None:
    async for _ in messages:
        await context.write(_REPLY)


async def _serve(address: str) -> None:
    methods = {
        "ModelInfer": grpc.unary_unary_rpc_method_handler(_infer),
        "ModelStreamInfer": grpc.stream_stream_rpc_method_handler(_stream_infer),
    }
    handler = grpc.method_handlers_generic_handler("inference.GRPCInferenceService", methods)
    server = grpc.aio.server(handlers=[handler])
    server.add_insecure_port(address)
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(_serve(sys.argv[1]))
