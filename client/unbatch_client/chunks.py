"""A streamed reply's chunks, as results."""

import contextlib
from collections.abc import AsyncGenerator, Generator, Iterator

import httpx

from unbatch_client.deadline import LONGEST_WAIT_S
from unbatch_client.errors import ConnectionLost, DeadlineExceeded, UnbatchError
from unbatch_client.replies import read_details, read_error, read_outputs
from unbatch_client.result import Result
from unbatch_client.transport.messages import Reply
from unbatch_client.wire import frames


class Chunks:
    """Iterate over it once, with `for` or `async for`. However that ends, the connection is freed."""

    def __init__(self, model: str, reply: Reply) -> None:
        self._model = model
        self._pieces = reply.pieces
        self._is_stream = reply.headers.get(b"content-type") == frames.CONTENT_TYPE.encode()
        self._details = read_details(reply.headers)
        self._reader = frames.FrameReader()
        self._has_ended = False

    def __iter__(self) -> Generator[Result, None, None]:
        with contextlib.closing(self._pieces), self._expecting_end():
            for data in self._pieces:
                yield from self._results(data)

    async def __aiter__(self) -> AsyncGenerator[Result, None]:
        async with contextlib.aclosing(self._pieces):
            with self._expecting_end():
                async for data in self._pieces:
                    for result in self._results(data):
                        yield result

    def _results(self, data: bytes) -> Iterator[Result]:
        self._check_is_stream()
        for status, json_length, body in self._reader.feed(data):
            if status == frames.CHUNK:
                yield Result.of(read_outputs(body, json_length), self._details)
            elif status == frames.END:
                self._has_ended = True
            else:
                raise read_error(status, body)

    def _check_is_stream(self) -> None:
        if not self._is_stream:
            raise UnbatchError(f"Model {self._model!r} did not answer with a stream. Use infer.")

    @contextlib.contextmanager
    def _expecting_end(self) -> Iterator[None]:
        """Raises unless the last frame came. HTTP can't tell, since a proxy may end a broken reply neatly."""
        try:
            yield
        except httpx.ReadTimeout:
            raise DeadlineExceeded(f"The stream was silent for {LONGEST_WAIT_S} s.") from None
        except httpx.RequestError:
            pass
        self._check_is_stream()
        if not self._has_ended:
            raise ConnectionLost("The connection closed before the stream's end.")
