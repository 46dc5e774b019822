"""What a protocol adds to its codec in order to stream."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import msgspec

from unbatch.api.http.messages import Replies
from unbatch.api.protocols.codec import Codec
from unbatch.batching.unbatch import Answer
from unbatch.core.rows import BatchIndex
from unbatch_client.errors import UnbatchError

UNBUFFERED = b"cache-control: no-cache\r\nx-accel-buffering: no\r\n"  # or nginx would hold chunks back
EVENT_STREAM = b"content-type: text/event-stream; charset=utf-8\r\n" + UNBUFFERED
EVENT = b"data: %b\n\n"


class Progress(msgspec.Struct, gc=False):
    """What an encoder may know of one stream."""

    label: bytes  # its X-Request-Id
    body_id: str | None
    chunk_count: int = 0  # so far, the one being encoded included
    has_ended: bool = False  # no chunk follows. It may also end later, without another.
    memo: Any = None  # what the encoder chose to remember


class ChunkEncoder:
    """Writes a stream's pieces. This one gives server-sent events, each holding the codec's usual reply.

    Like a codec, it may run in another process, so it changes nothing and can be pickled.
    """

    header_lines: ClassVar[bytes] = EVENT_STREAM
    # Whether the reply is left incomplete after an error, for clients that wouldn't look for its event.
    breaks_off: ClassVar[bool] = True

    def __init__(self, codec: Codec[Any]) -> None:
        """`codec` is made for the signature of one chunk."""
        self.codec = codec

    def remember(self, chunks: Answer, rows: Iterable[tuple[Progress, int]]) -> None:
        """May set each stream's `memo` from its row. It runs before `encode`, in the server's process."""

    def encode(self, chunks: Answer, index: BatchIndex, options: Any, streams: Sequence[Progress]) -> Replies:
        """One chunk of each stream. All of them have these options."""
        header_lines, bodies = self.codec.encode(chunks, index, options, [each.body_id for each in streams])
        return Replies(header_lines, list(map(EVENT.__mod__, bodies)))

    def end(self, options: Any, stream: Progress) -> bytes:
        """What follows the last chunk."""
        return b""

    def error(self, error: UnbatchError, options: Any, stream: Progress) -> bytes:
        """For a stream that has begun. Any other gets an ordinary error reply."""
        return b"event: error\n" + EVENT % msgspec.json.encode({"error": str(error), "status": error.status})


class Streamed(msgspec.Struct, frozen=True, gc=False):
    """A codec gives these reply options for a request that wants its chunks as they come."""

    encoder: ChunkEncoder
    options: Any  # for the encoder
