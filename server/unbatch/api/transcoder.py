"""Decides where a body is decoded and a reply encoded, so that a large one holds nobody up.

Small ones are done on the event loop. Large binary ones go to a thread, as NumPy lets go of the
interpreter lock. Large JSON and great numbers of strings go to another process.
"""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unbatch.api.compression import decompress
from unbatch.api.dialect import Dialect
from unbatch.api.limits import Limits
from unbatch.api.messages import HttpRequest
from unbatch.api.offload import Offloader
from unbatch.api.settings import ServerSettings
from unbatch.engine.answers import Outputs
from unbatch.models.request import Request
from unbatch.models.signature import Signature
from unbatch.workers.long_text import pack_long_texts
from unbatch.workers.process import THREAD_COPY_BYTES
from unbatch_client.codec import Buffer, Decoder
from unbatch_client.datatypes import Array
from unbatch_client.errors import TooLarge

# Each takes a few milliseconds at worst.
QUICK_JSON_BYTES = 2**18
_QUICK_JSON_VALUES = 2**15
_QUICK_STRINGS = 2**12
_QUICK_STRING_BYTES = 2**21

_JSON_BYTES_PER_VALUE = 16


class Transcoder:
    def __init__(self, settings: ServerSettings, limits: Limits) -> None:
        self._limits = limits
        self._decompressing = asyncio.Lock()
        self.offloader = Offloader()
        self._max_body_bytes = settings.max_body_bytes
        self._decoder = Decoder(settings.max_json_depth, settings.max_strings)
        self._quick_decoder = Decoder(settings.max_json_depth, min(settings.max_strings, _QUICK_STRINGS))

    def decode_if_quick(
        self, dialect: Dialect, signature: Signature, http: HttpRequest
    ) -> tuple[Request, Any] | None:
        body, json_length = http.body, http.head.json_length
        try:
            if (encoding := http.head.content_encoding) and not http.is_decompressed:
                if len(body) > QUICK_JSON_BYTES:
                    return None
                body = decompress(body, encoding, min(QUICK_JSON_BYTES, self._max_body_bytes))
            if len(body) > QUICK_JSON_BYTES and (
                len(body) > THREAD_COPY_BYTES or _has_large_json(body, json_length)
            ):
                return None
            return dialect.decode(signature, body, json_length, self._quick_decoder)
        except TooLarge:
            return None  # for the quick limits. The real ones are yet to be tried.

    async def decode(self, dialect: Dialect, signature: Signature, http: HttpRequest) -> tuple[Request, Any]:
        body, json_length = await self.plain_body(http), http.head.json_length
        if not _has_large_json(body, json_length):
            with contextlib.suppress(TooLarge):
                return await asyncio.to_thread(
                    dialect.decode, signature, body, json_length, self._quick_decoder
                )
        array = np.frombuffer(body, np.uint8)
        return await self.offloader.run(
            len(body), _decode, dialect.decode, signature, array, json_length, self._decoder
        )

    async def plain_body(self, http: HttpRequest) -> Buffer:
        """Decompresses the body in place. What it grows to counts against max_buffered_bytes."""
        if (encoding := http.head.content_encoding) and not http.is_decompressed:
            # One at a time, since each may take max_body_bytes before it can be counted.
            async with self._decompressing:
                body = await asyncio.to_thread(decompress, http.body, encoding, self._max_body_bytes)
            self._limits.reserve(http, len(body))
            http.body, http.is_decompressed = body, True
        return http.body

    async def encode(
        self, dialect: Dialect, signature: Signature, context: Any, outputs: Outputs
    ) -> tuple[bytes, Sequence[Buffer]]:
        nbytes = sum(map(_encoded_bytes, outputs.values()))
        header_lines, body = await self.offloader.run(
            nbytes, _encode, dialect.encode, signature, context, outputs
        )
        return header_lines, [chunk.data for chunk in body]


def is_quick_to_encode(dialect: Dialect, context: Any, outputs: Outputs) -> bool:
    for name, array in outputs.items():
        if array.dtype.hasobject:
            if array.size > _QUICK_STRINGS or _encoded_bytes(array) > _QUICK_STRING_BYTES:
                return False
        elif array.size > _QUICK_JSON_VALUES and not dialect.is_binary(context, name):
            return False
    return True


def _encoded_bytes(array: Array) -> int:
    """Roughly. Strings are measured unless their number alone makes them large."""
    nbytes = _JSON_BYTES_PER_VALUE * array.size
    if array.dtype.hasobject and nbytes <= THREAD_COPY_BYTES:
        nbytes += sum(map(len, array.flat))
    return nbytes


def _has_large_json(body: Buffer, json_length: int | None) -> bool:
    return (len(body) if json_length is None else json_length) > QUICK_JSON_BYTES


def _decode(
    decode: Callable[..., tuple[Request, Any]], signature: Signature, body: Array, *rest: Any
) -> tuple[Request, Any]:
    request, context = decode(signature, body.data, *rest)
    for name in signature.string_inputs:
        pack_long_texts(request.inputs[name])
    return request, context


def _encode(
    encode: Callable[..., tuple[bytes, Sequence[Buffer]]], *arguments: Any
) -> tuple[bytes, list[Array]]:
    header_lines, body = encode(*arguments)
    return header_lines, [np.frombuffer(chunk, np.uint8) for chunk in body]
