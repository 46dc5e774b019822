"""Infer for a streaming model, with `?stream=true`. Each chunk is a frame that holds a usual reply."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec

from unbatch.api.http.messages import Body, HttpRequest, Replies
from unbatch.api.protocols.codec import JSON_LENGTH
from unbatch.api.protocols.predict_stream import take_url_flag
from unbatch.api.protocols.streaming import UNBUFFERED, ChunkEncoder, Progress, Streamed
from unbatch.api.protocols.v2 import V2
from unbatch.batching.unbatch import Answer
from unbatch.core.rows import BatchIndex
from unbatch.models.request import Request
from unbatch_client.errors import UnbatchError
from unbatch_client.wire import frames


class InferWithStreams(V2):
    def decode(self, http: HttpRequest) -> tuple[Request, Any]:
        http, wants_chunks = take_url_flag(http)
        if not wants_chunks:
            return super().decode(http)
        request, options = self._frames.codec.decode(http)
        return request, Streamed(self._frames, options)

    @cached_property
    def _frames(self) -> ChunkEncoder:
        return _Frames(V2(self.signature.chunk, self.decoder))


class _Frames(ChunkEncoder):
    header_lines = b"content-type: %b\r\n" % frames.CONTENT_TYPE.encode() + UNBUFFERED

    def encode(self, chunks: Answer, index: BatchIndex, options: Any, streams: Sequence[Progress]) -> Replies:
        lines, bodies = self.codec.encode(chunks, index, options, [each.body_id for each in streams])
        return Replies(lines, list(map(_chunk_frame, lines, bodies)))

    def end(self, options: Any, stream: Progress) -> bytes:
        return frames.head(frames.END, 0, 0)

    def error(self, error: UnbatchError, options: Any, stream: Progress) -> bytes:
        text = msgspec.json.encode({"error": str(error)})
        return frames.head(error.status, len(text), len(text)) + text


def _chunk_frame(header_lines: bytes, body: Body) -> Body:
    nbytes = len(body) if isinstance(body, bytes) else sum(map(len, body))
    _, _, json_length = header_lines.partition(JSON_LENGTH + b":")
    head = frames.head(frames.CHUNK, int(json_length or nbytes), nbytes)
    return head + body if isinstance(body, bytes) else [head, *body]
