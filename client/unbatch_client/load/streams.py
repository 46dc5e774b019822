"""Times the chunks of streamed replies. It has no clock: times are passed in."""

import httpx

from unbatch_client.load.distribution import Distribution
from unbatch_client.transport.async_connection import Outcome
from unbatch_client.transport.messages import Reply
from unbatch_client.wire import frames


class ChunkTimes:
    """The timing of every chunk in one run, even of streams that failed later."""

    def __init__(self) -> None:
        self.count = 0
        self.first, self.gaps = Distribution(), Distribution()


class StreamWatch:
    """One streamed reply, as it arrives. Its times count from when the request was planned for."""

    def __init__(self, times: ChunkTimes) -> None:
        self.first_chunk_ms: float | None = None
        self._last_frame: frames.Frame | None = None  # its end or its error
        self._times = times
        self._reader = frames.FrameReader()
        self._latest_chunk_ms = 0.0

    def feed(self, data: bytes, elapsed_ms: float) -> None:
        for frame in self._reader.feed(data):
            if frame.status != frames.CHUNK:
                self._last_frame = frame
                return
            if self.first_chunk_ms is None:
                self.first_chunk_ms = elapsed_ms
                self._times.first.add(elapsed_ms)
            else:
                self._times.gaps.add(elapsed_ms - self._latest_chunk_ms)
            self._times.count += 1
            self._latest_chunk_ms = elapsed_ms

    def outcome(self, of_exchange: Outcome) -> Outcome:
        """The stream's outcome as an ordinary reply. Its last frame gives the status, since HTTP says 200."""
        if last := self._last_frame:
            return Reply(200 if last.status == frames.END else last.status, {}, last.body, keep_alive=False)
        if isinstance(of_exchange, Reply) and of_exchange.status == 200:
            return httpx.RemoteProtocolError("The reply ended before its stream did")
        return of_exchange
