"""The message classes of protos/, which `make protos` compiles into one file of descriptors.

They are in a pool of our own. Generated modules share one for the whole process, where our names would
clash with tritonclient's, kserve's and TensorFlow's.
"""

from importlib.resources import files
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from unbatch_client.errors import InvalidArgument
from unbatch_client.wire.codec import Buffer

_FILES = FileDescriptorSet.FromString((files(__package__) / "protos/descriptors.binpb").read_bytes()).file

POOL = DescriptorPool()
for _file in _FILES:
    POOL.Add(_file)

SERVICES = [f"{file.package}.{service.name}" for file in _FILES for service in file.service]


def message_class(name: str) -> Any:
    return GetMessageClass(POOL.FindMessageTypeByName(name))


def parse(message_type: Any, data: Buffer) -> Any:
    try:
        return message_type.FromString(data)
    except DecodeError:
        raise InvalidArgument(f"The message is not a valid {message_type.DESCRIPTOR.full_name}.") from None
