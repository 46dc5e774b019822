"""What every inference protocol has in common. A protocol is a subclass of Codec."""

import math
import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any, Generic, TypeAlias, TypeVar

from unbatch.api.http.messages import HttpRequest, Replies, Reply, error_reply
from unbatch.api.protocols.options import TIMEOUT, read_query, without_hints
from unbatch.api.protocols.packing import Packings
from unbatch.api.protocols.parsed import Joined, ParsedRequests
from unbatch.batching.unbatch import Answer
from unbatch.core.rows import BatchIndex
from unbatch.models.request import Layout, Request, Values
from unbatch.models.sequences import take_step
from unbatch.models.signature import Signature
from unbatch.models.validation import check_count, complete
from unbatch_client.errors import InvalidArgument, TooLarge, UnbatchError
from unbatch_client.wire.codec import JSON_LENGTH_HEADER, Decoder

JSON_LENGTH = JSON_LENGTH_HEADER.lower().encode()
QUICK_JSON_BYTES = 2**18  # reading this much takes a few milliseconds at worst
_MOST_BYTES_TOGETHER = 2**19  # of bodies whose parsed values are held at once, at up to 16 times the size
_MOST_BYTES_JOINED = 2**17

ReplyOptions = TypeVar("ReplyOptions")
Decoded: TypeAlias = tuple[Request, Any] | Exception  # a request with its reply's options, or its error


class QuickDecoder(Decoder):
    """For the server's own process. When it raises TooLarge, another process reads the body."""

    def __init__(self, real: Decoder, max_strings: int) -> None:
        super().__init__(real.max_json_depth, min(real.max_strings, max_strings), real.max_body_bytes)
        self._real = real

    def __reduce__(self) -> tuple[Any, ...]:
        """It arrives in that process as the decoder with the real limits."""
        return Decoder, (self.max_json_depth, self._real.max_strings, self.max_body_bytes)


class Codec(ABC, Generic[ReplyOptions]):
    """One protocol, prepared for one signature.

    `ReplyOptions` is what a caller asked of its reply, and must be hashable. `decode` and `encode` may run
    in another process, so they change nothing, and all that they take and give can be pickled.
    """

    def __init__(self, signature: Signature, decoder: Decoder) -> None:
        self.signature = signature
        self.decoder = decoder
        self._packings = Packings(signature, decoder.max_strings)
        # For most models, a request that gives no parameter has nothing to be completed.
        self._usual_parameters = (
            None
            if signature.defaults or signature.string_inputs or signature.shared_inputs
            else signature.default_parameters
        )
        self._read_query = lru_cache(maxsize=256)(partial(read_query, signature))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self._pickled,)

    @cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps((type(self), self.signature.without_example, self.decoder))

    def decode_many(self, https: Sequence[HttpRequest]) -> list[Decoded]:
        """Each one's request, or its error. They are decoded together unless one of them is unusual."""
        decoded: list[Decoded] = []
        for part in self._in_parts(https):
            if len(part) == 1:
                decoded.append(_attempt(self.decode, part[0]))
            else:
                decoded += self._apart(self._try_exact(part)) or self._decode_in_groups(part)
        return decoded

    def decode_as_one(self, https: Sequence[HttpRequest]) -> Joined | list[Decoded]:
        """Like `decode_many`, but it joins them if they are small and alike. Not for a model that streams."""
        if sum([len(http.body) for http in https]) > _MOST_BYTES_JOINED:
            return self.decode_many(https)
        exact = self._try_exact(https)
        if isinstance(exact, ParsedRequests) and (joined := exact.join()):
            return joined
        if not exact and len(https) == 1:
            return [_attempt(self._decode_any, https[0])]
        return self._apart(exact) or self._decode_in_groups(https)

    def decode(self, http: HttpRequest) -> tuple[Request, ReplyOptions]:
        try:
            (decoded,) = self._decode_exact([http])
        except Exception:
            return self._decode_any(http)
        return decoded

    @abstractmethod
    def encode(
        self, outputs: Answer, index: BatchIndex, options: ReplyOptions, body_ids: Sequence[str | None]
    ) -> Replies:
        """The reply to each request of a batch. All of them have these options."""

    def json_bytes(self, http: HttpRequest) -> int:
        """How much of a body is JSON, which is far slower to read than binary data."""
        return announced_json_bytes(http)

    def is_binary(self, options: ReplyOptions, output_name: str) -> bool:
        """Whether an output is left out or goes as it is, so that its size doesn't make `encode` slow."""
        return False

    def needs_padding(self, options: ReplyOptions) -> bool:
        """Whether an output whose size varies by row must go out as one tensor."""
        return False

    @staticmethod
    def error_reply(error: UnbatchError) -> Reply:
        return error_reply(error)

    @abstractmethod
    def _decode_exact(self, https: Sequence[HttpRequest]) -> Iterable[tuple[Request, ReplyOptions]]:
        """The quick way, for bodies with only known keys, and values that need no conversion.

        It may raise anything for any other body. What it takes, `_decode_any` must read in the same way.
        Requests can be joined only if it returns a ParsedRequests.
        """

    @abstractmethod
    def _decode_any(self, http: HttpRequest) -> tuple[Request, ReplyOptions]:
        """The general way. It raises an UnbatchError that says what is wrong."""

    def _in_parts(self, https: Sequence[HttpRequest]) -> Iterator[Sequence[HttpRequest]]:
        """As many at a time as may be parsed together. Most of a large body is binary, and isn't parsed."""
        start = total_bytes = 0
        for at, http in enumerate(https):
            if (nbytes := len(http.body)) > QUICK_JSON_BYTES:
                nbytes = self.json_bytes(http)
            total_bytes += nbytes
            if total_bytes > _MOST_BYTES_TOGETHER and at > start:
                yield https[start:at]
                start, total_bytes = at, nbytes
        if https:
            yield https[start:]

    def _try_exact(self, https: Sequence[HttpRequest]) -> Iterable[Decoded]:
        """Nothing if one of them is unusual."""
        try:
            return self._decode_exact(https)
        except Exception:
            return ()

    def _apart(self, exact: Iterable[Decoded]) -> list[Decoded]:
        return (
            exact.apart(partial(_attempt, self.decode)) if isinstance(exact, ParsedRequests) else list(exact)
        )

    def _decode_in_groups(self, https: Sequence[HttpRequest]) -> list[Decoded]:
        """So that an unusual request slows only its own group, and isn't parsed over and over."""
        decoded, size = [], math.isqrt(len(https))
        for start in range(0, len(https), size):
            group = https[start : start + size]
            together = self._apart(self._try_exact(group)) if len(group) > 1 else []
            decoded += together or [_attempt(self.decode, http) for http in group]
        return decoded

    def _request(
        self,
        http: HttpRequest,
        inputs: dict[str, Values],
        layout: Layout,
        parameters: dict[str, Any] | None,
        body_id: str | None = None,
    ) -> Request:
        """`parameters` are the model's own, and perhaps a timeout and a priority. The URL may give more."""
        timeout_micros, priority, step, checked = None, 0, None, self._usual_parameters
        if http.query:
            parameters = _merged(parameters or {}, self._read_query(http.query))
        if parameters:
            # Each is taken out as it is read, and most requests then have nothing left to look through.
            if (stated := parameters.pop("timeout", None)) is not None:
                timeout_micros = check_count("timeout", stated) or None  # Triton's, where 0 means the default
            if parameters and (stated := parameters.pop("timeout_micros", None)) is not None:
                timeout_micros = _shorter(timeout_micros, check_count("timeout_micros", stated))
            if parameters and (stated := parameters.pop("priority", None)) is not None:
                priority = check_count("priority", stated)
            if parameters:
                step = take_step(parameters) if self.signature.state else None
                parameters = without_hints(self.signature, parameters)
        if TIMEOUT in http.headers:
            timeout_micros = _shorter(timeout_micros, http.header_number(TIMEOUT))
        if parameters or checked is None or layout.is_single:
            layout, checked = complete(self.signature, inputs, layout, parameters)
        return Request(
            inputs,
            layout,
            checked,
            http.id,
            http.arrived_at,
            timeout_micros,
            priority,
            http.label,
            body_id,
            step,
        )


def _attempt(decode: Callable[[HttpRequest], tuple[Request, Any]], http: HttpRequest) -> Decoded:
    try:
        return decode(http)
    except Exception as error:
        return error


@lru_cache(maxsize=16)
def _restored(pickled: bytes) -> Any:
    """Another process prepares each codec only once, as that takes longer than many a request does."""
    kind, signature, decoder = pickle.loads(pickled)
    return kind(signature, decoder)


def announced_json_bytes(http: HttpRequest) -> int:
    json_length = http.header_number(JSON_LENGTH)
    return len(http.body) if json_length is None else json_length


def refuse_binary(http: HttpRequest) -> None:
    """For a protocol of plain JSON. That header decides where a body is decoded, so it can't be ignored."""
    if JSON_LENGTH in http.headers and http.header_number(JSON_LENGTH) != len(http.body):
        raise InvalidArgument(f"{JSON_LENGTH_HEADER} announces binary tensors, which only /v2 routes take.")


def check_quick(decoder: Decoder, json_bytes: int) -> None:
    """For work that comes to light while a body is read, and takes as long as this much JSON."""
    if json_bytes > QUICK_JSON_BYTES and isinstance(decoder, QuickDecoder):
        raise TooLarge("The body is too slow to read in the server's own process.")


def _shorter(micros: int | None, other: int | None) -> int | None:
    return other if micros is None else micros if other is None else min(micros, other)


def _merged(in_body: dict[str, Any], in_url: dict[str, Any]) -> dict[str, Any]:
    for name in in_body.keys() & in_url.keys():
        if in_body[name] not in (None, in_url[name]):
            raise InvalidArgument(f"Parameter {name!r} has one value in the URL and another in the body.")
    return in_body | in_url
