"""What every inference protocol has in common. A protocol is a subclass of Codec."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Generic, NamedTuple, TypeVar

from unbatch.api.http.messages import Body, HttpRequest, Reply, error_reply
from unbatch.api.protocols.options import read_query
from unbatch.batching.unbatch import Outputs
from unbatch.core.rows import BatchIndex
from unbatch.models.request import Layout, Request, Values
from unbatch.models.signature import Signature
from unbatch.models.validation import check_count, complete, layout_of
from unbatch_client.errors import InvalidArgument, UnbatchError
from unbatch_client.wire.codec import JSON_LENGTH_HEADER, Decoder
from unbatch_client.wire.values import number_packer

VERSION = "1"  # every model has just the one
JSON_LENGTH = JSON_LENGTH_HEADER.lower().encode()
TIMEOUT = b"timeout-micros"

ReplyOptions = TypeVar("ReplyOptions")


class Packing(NamedTuple):
    """How to take inputs of certain shapes, whose numbers need no conversion, as their bytes."""

    layout: Layout
    packers: tuple[Callable[..., bytes], ...]  # each takes an input's numbers
    sizes_bytes: tuple[int, ...]


class Codec(ABC, Generic[ReplyOptions]):
    """One protocol, prepared for one signature.

    `ReplyOptions` is what a caller asked of its reply, and must be hashable. `decode` and `encode` may run
    in another process, so they change nothing, and all that they take and give can be pickled.
    """

    def __init__(self, signature: Signature, decoder: Decoder) -> None:
        self.signature = signature
        self.decoder = decoder
        self._packing = lru_cache(maxsize=1024)(self._plan_packing)
        self._read_query = lru_cache(maxsize=256)(lambda query: read_query(signature, query))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.signature, self.decoder)

    @abstractmethod
    def decode(self, http: HttpRequest) -> tuple[Request, ReplyOptions]: ...

    @abstractmethod
    def encode(
        self, outputs: Outputs, index: BatchIndex, options: ReplyOptions, body_ids: Sequence[str | None]
    ) -> list[tuple[bytes, Body]]:
        """The header lines and body for each request of a batch. All of them have these options."""

    def is_binary(self, options: ReplyOptions, output_name: str) -> bool:
        """Whether an output is left out or goes as it is, so that its size doesn't make `encode` slow."""
        return False

    @staticmethod
    def error_reply(error: UnbatchError) -> Reply:
        return error_reply(error)

    def _request(
        self,
        http: HttpRequest,
        inputs: dict[str, Values],
        layout: Layout,
        parameters: dict[str, Any] | None,
        body_id: str | None = None,
    ) -> Request:
        """`parameters` are the model's own, and perhaps a timeout and a priority. The URL may give more."""
        timeout_micros, priority = None, 0
        if http.query:
            parameters = _merged(parameters or {}, self._read_query(http.query))
        if parameters:
            if "timeout_micros" in parameters:
                timeout_micros = check_count("timeout_micros", parameters.pop("timeout_micros"))
            if "timeout" in parameters:  # Triton's name, where 0 means the default
                timeout_micros = _shorter(
                    timeout_micros, check_count("timeout", parameters.pop("timeout")) or None
                )
            if "priority" in parameters:
                priority = check_count("priority", parameters.pop("priority"))
        if TIMEOUT in http.headers:
            timeout_micros = _shorter(timeout_micros, http.header_number(TIMEOUT))
        layout, checked = complete(self.signature, inputs, layout, parameters)
        return Request(
            inputs, layout, checked, http.id, http.arrived_at, timeout_micros, priority, http.label, body_id
        )

    def _plan_packing(self, *declared: tuple[str, str | None, tuple[int, ...]]) -> Packing | None:
        """For each input's name, stated datatype if any, and shape. None if they need a closer look."""
        specs = [self.signature.inputs.get(name) for name, _, _ in declared]
        if len({name for name, _, _ in declared}) < len(declared):
            return None
        packers = []
        for spec, (_, wire_name, shape) in zip(specs, declared, strict=True):
            is_as_stated = spec and wire_name in (None, spec.datatype.wire_name)
            if not (spec and is_as_stated and (packer := number_packer(spec.datatype, shape))):
                return None
            packers.append(packer)
        with contextlib.suppress(InvalidArgument):
            layout = layout_of(self.signature, *((name, shape) for name, _, shape in declared))
            return Packing(layout, tuple(each.pack for each in packers), tuple(each.size for each in packers))
        return None


def refuse_binary(http: HttpRequest) -> None:
    """For a protocol of plain JSON. That header decides where a body is decoded, so it can't be ignored."""
    if http.header_number(JSON_LENGTH) != len(http.body):
        raise InvalidArgument(f"{JSON_LENGTH_HEADER} announces binary tensors, which only /v2 routes take.")


def _shorter(micros: int | None, other: int | None) -> int | None:
    return other if micros is None else micros if other is None else min(micros, other)


def _merged(in_body: dict[str, Any], in_url: dict[str, Any]) -> dict[str, Any]:
    for name in in_body.keys() & in_url.keys():
        if in_body[name] != in_url[name]:
            raise InvalidArgument(f"Parameter {name!r} has one value in the URL and another in the body.")
    return in_url | in_body
