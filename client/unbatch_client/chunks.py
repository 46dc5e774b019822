"""A streamed reply's chunks, as results."""

import contextlib
from collections.abc import AsyncGenerator, Generator, Iterator

import httpx

from unbatch_client.deadline import LONGEST_UNSTATED_WAIT_S
from unbatch_client.errors import ConnectionLost, DeadlineExceeded, UnbatchError
from unbatch_client.replies import read_error, result_of
from unbatch_client.result import Result
from unbatch_client.wire import frames


class Chunks:
    """Iterate over it once, in either way. However that ends, the response is closed."""

    def __init__(self, response: httpx.Response) -> None:
        self._response = response
        self._headers = dict(response.headers.items())
        self._reader = frames.FrameReader()
        self._has_ended = False

    def __iter__(self) -> Generator[Result, None, None]:
        with contextlib.closing(self._response), self._reading():
            for data in self._response.iter_bytes():
                yield from self._results(data)

    async def __aiter__(self) -> AsyncGenerator[Result, None]:
        async with contextlib.aclosing(self._response):
            with self._reading():
                async for data in self._response.aiter_bytes():
                    for result in self._results(data):
                        yield result

    def _results(self, data: bytes) -> Iterator[Result]:
        for status, json_length, body in self._reader.feed(data):
            if status == frames.CHUNK:
                yield result_of(body, json_length, self._headers)
            elif status == frames.END:
                self._has_ended = True
            else:
                raise read_error(status, body)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        """Only the last frame shows that a stream is complete: a proxy may end a broken reply neatly."""
        if self._headers.get("content-type") != frames.CONTENT_TYPE:
            raise UnbatchError(f"{self._response.url} did not answer with a stream. Use infer.")
        # The deadline was for the first chunk, which comes with the head.
        self._response.request.extensions["timeout"]["read"] = LONGEST_UNSTATED_WAIT_S
        try:
            yield
        except httpx.ReadTimeout:
            raise DeadlineExceeded(f"The stream was silent for {LONGEST_UNSTATED_WAIT_S} s.") from None
        except httpx.RequestError:
            pass
        if not self._has_ended:
            raise ConnectionLost("The connection closed before the stream's end.")
