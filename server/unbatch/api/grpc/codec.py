"""What the codecs of protobuf messages have in common."""

from abc import abstractmethod
from collections.abc import Container, Sequence
from typing import Any, ClassVar, NamedTuple

from unbatch.api.grpc.fields import outer_fields
from unbatch.api.grpc.messages import parse
from unbatch.api.protocols.codec import QUICK_JSON_BYTES, Codec
from unbatch_client.wire.codec import Buffer


class Address(NamedTuple):
    name: str
    version: str  # empty for any
    id: str = ""


class MessageCodec(Codec[Any]):
    request_type: ClassVar[Any]
    address_fields: ClassVar[Container[int]]
    # The path of field numbers to the values that are as quick to read as to copy.
    bulk_fields: ClassVar[Sequence[Container[int]]]

    @classmethod
    def read_address(cls, body: Buffer) -> Address:
        if len(body) > QUICK_JSON_BYTES:
            body = b"".join([each.whole for each in outer_fields(body) if each.number in cls.address_fields])
        return cls._address_in(parse(cls.request_type, body))

    @staticmethod
    @abstractmethod
    def _address_in(message: Any) -> Address: ...
