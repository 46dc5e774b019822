"""The client for ordinary code and for threads."""

import ssl
import time
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any, Self

import httpx

from unbatch_client.calls import health
from unbatch_client.calls.model_calls import ModelCalls
from unbatch_client.calls.sending import Call, T
from unbatch_client.chunks import Chunks
from unbatch_client.deadline import PROBE_TIMEOUT_MICROS, READY_TIMEOUT_MICROS, Deadline
from unbatch_client.mapping import DEFAULT_CONCURRENCY, DEFAULT_ROWS_PER_REQUEST, RequestWindow, RowPacker
from unbatch_client.metadata import ModelMetadata
from unbatch_client.packing import Answers, Pack
from unbatch_client.result import Result
from unbatch_client.transport.adapters import BlockingAdapter
from unbatch_client.transport.blocking import BlockingTransport
from unbatch_client.transport.endpoint import DEFAULT_URL, Endpoint
from unbatch_client.transport.messages import Request
from unbatch_client.wire.codec import Parameter


class Client:
    """Calls a server that speaks the Open Inference Protocol. Threads may share one.

    `url` may end in a path prefix, or be unix:PATH for a Unix socket.
    `api_key` defaults to $UNBATCH_API_KEY. `tls` is for a private authority or a client certificate.
    `retries` caps the further attempts of a call, which otherwise go on until its deadline, if it has one.
    `binary=False` sends JSON, for servers without binary tensors. `transport` replaces the network
    with any httpx transport, such as one that goes through a proxy.
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        api_key: str | None = None,
        tls: ssl.SSLContext | None = None,
        retries: int | None = None,
        binary: bool = True,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self._endpoint = Endpoint(url, api_key, tls)
        self._calls = ModelCalls(self._endpoint, retries, binary)
        self._transport = BlockingAdapter(transport) if transport else BlockingTransport(self._endpoint)

    def infer(
        self,
        model: str,
        inputs: object,
        *,
        parameters: Mapping[str, Parameter] | None = None,
        outputs: Sequence[str] | None = None,
        timeout_micros: int | None = None,
    ) -> Result:
        """Runs `model` on arrays, lists or strings by name, or on a bare one if it has one input.

        `timeout_micros` covers the whole call, retries included.
        """
        return self._run(self._calls.infer(model, inputs, parameters, outputs, Deadline(timeout_micros)))

    def stream(
        self,
        model: str,
        inputs: object,
        *,
        parameters: Mapping[str, Parameter] | None = None,
        outputs: Sequence[str] | None = None,
        timeout_micros: int | None = None,
    ) -> Generator[Result, None, None]:
        """Yields each chunk that a streaming model makes for one example. Close it to leave early.

        `timeout_micros` covers the wait for the first chunk, and there is no retry after that.
        """
        call = self._calls.open_stream(model, inputs, parameters, outputs, Deadline(timeout_micros))
        yield from Chunks(model, self._run(call))

    def map(
        self,
        model: str,
        rows: Iterable[object],
        *,
        parameters: Mapping[str, Parameter] | None = None,
        outputs: Sequence[str] | None = None,
        timeout_micros: int | None = None,
        rows_per_request: int = DEFAULT_ROWS_PER_REQUEST,
        concurrency: int = DEFAULT_CONCURRENCY,
        progress: bool = False,
        keep_going: bool = False,
    ) -> Generator[Result, None, None]:
        """Yields a result for each row, in order. A row is one example, without the batch axis.

        `rows` is an iterable of them, a data frame, or a dict of columns.
        At most `concurrency` requests are held at once, so `rows` may be endless.
        `timeout_micros` applies to each request.
        With `keep_going`, a bad row gives a result with an `error`, and costs no other row.
        """

        def infer(pack: Pack) -> Answers:
            return self._run(
                self._calls.infer_pack(model, pack, parameters, outputs, timeout_micros, keep_going)
            )

        metadata = self.metadata(model, timeout_micros=timeout_micros)
        packer = RowPacker(self._calls, model, metadata, rows_per_request, timeout_micros, keep_going)
        return RequestWindow(packer, concurrency, progress).through_threads(rows, infer, self._run)

    def metadata(self, model: str, *, timeout_micros: int | None = None) -> ModelMetadata:
        return self._run(self._calls.metadata(model, Deadline.for_metadata(timeout_micros)))

    def server_metadata(self, *, timeout_micros: int | None = None) -> dict[str, Any]:
        """The server's name, version and protocol extensions."""
        return self._run(self._calls.server_metadata(Deadline.for_metadata(timeout_micros)))

    def is_live(self, *, timeout_micros: int = PROBE_TIMEOUT_MICROS) -> bool:
        return self._run(health.is_live(self._endpoint, Deadline(timeout_micros)))

    def is_ready(self, model: str | None = None, *, timeout_micros: int = PROBE_TIMEOUT_MICROS) -> bool:
        """Whether `model`, or else the whole server, takes requests now."""
        return self._run(health.is_ready(self._endpoint, model, Deadline(timeout_micros)))

    def wait_until_ready(
        self, model: str | None = None, *, timeout_micros: int = READY_TIMEOUT_MICROS
    ) -> None:
        """Waits even for a server that isn't listening yet. Raises DeadlineExceeded with the reason."""
        self._run(health.wait_until_ready(self._endpoint, model, Deadline(timeout_micros)))

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _run(self, call: Call[T]) -> T:
        """Takes each step that the call asks for, and returns its result."""
        try:
            step = next(call)
            while True:
                if not isinstance(step, Request):
                    time.sleep(step)
                    step = next(call)
                    continue
                try:
                    reply = self._transport.exchange(step)
                except httpx.RequestError as error:
                    step = call.throw(error)
                else:
                    step = call.send(reply)
        except StopIteration as finished:
            result: T = finished.value
            return result
