"""The reply to an infer request with `?stream=true`, which is a series of frames.

A frame is a head (status, length of the JSON, length of the body) and a v2 body. Server-sent events
would not do, since they can't carry binary tensors.
"""

import struct
from typing import NamedTuple

QUERY = "stream=true"
CONTENT_TYPE = "application/vnd.unbatch.frames"
# A frame's status. Any other is that of an error, which ends the stream too.
CHUNK = 200
END = 204

_HEAD = struct.Struct("<HQQ")


class Frame(NamedTuple):
    status: int
    json_length: int
    body: bytes


def head(status: int, json_length: int, body_length: int) -> bytes:
    return _HEAD.pack(status, json_length, body_length)


class FrameReader:
    def __init__(self) -> None:
        self._unread = bytearray()

    def feed(self, data: bytes) -> list[Frame]:
        """The frames that `data` completes."""
        unread, frames = self._unread, []
        unread += data
        while len(unread) >= _HEAD.size:
            status, json_length, body_length = _HEAD.unpack_from(unread)
            if len(unread) < (end := _HEAD.size + body_length):
                break
            frames.append(Frame(status, json_length, bytes(unread[_HEAD.size : end])))
            del unread[:end]
        return frames
