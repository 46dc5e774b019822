"""An ONNX file opened in ONNX Runtime, with its inputs and outputs as the file declares them."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unbatch.models.errors import LoadError
from unbatch_client.wire.datatypes import DATATYPES, JSON, Datatype

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDERS = ("CUDAExecutionProvider", "TensorrtExecutionProvider")
_TYPE_NAMES = {"float": "float32", "double": "float64", "string": "str"}
_ONLY_FATAL_ERRORS = 4  # ONNX Runtime logs each error that it raises, and warns of a wrong shape on every run
_LOCALE_CURE = " On Debian or Ubuntu: apt-get install locales, then localedef -i en_US -f UTF-8 en_US.UTF-8."


@dataclass(frozen=True)
class Port:
    """One input or output of a graph."""

    name: str
    containers: tuple[str, ...]  # outermost first: ("tensor",), or ("seq", "map", "tensor") for a ZipMap
    elements: tuple[Datatype, ...]  # the type of its values, after that of its keys if it has any
    dims: tuple[int | str | None, ...]  # None varies, and has no usable name

    @property
    def is_tensor(self) -> bool:
        return self.containers == ("tensor",)

    @property
    def datatype(self) -> Datatype:
        return self.elements[0] if self.is_tensor else JSON


class Graph:
    def __init__(self, path: Path, provider: str) -> None:
        self.path = path
        self.provider = provider
        self.session = session = _open_session(path, provider)
        inputs = [_read_port(each, is_input=True) for each in session.get_inputs()]
        is_optional = [each.type.startswith("optional") for each in session.get_inputs()]
        self.inputs = [port for port, optional in zip(inputs, is_optional, strict=True) if not optional]
        self.optional_inputs = [port for port in inputs if port not in self.inputs]
        self.outputs = [_read_port(each, is_input=False) for each in session.get_outputs()]
        # Weights that a caller may replace. Those of a type that we can't carry just keep their values.
        self.overridable = [
            _read_port(each, is_input=True)
            for each in session.get_overridable_initializers()
            if _element_types(each.type)
        ]

    def run(self, feeds: Mapping[str, Any], options: Any = None) -> dict[str, Any]:
        values = self.session.run(None, feeds, options)
        return {port.name: value for port, value in zip(self.outputs, values, strict=True)}

    def inputs_of_any_rank(self) -> set[str]:
        """The inputs that are declared with no shape at all. ONNX Runtime reports them as it does scalars."""
        if not any(port.is_tensor and not port.dims for port in self.inputs):
            return set()
        # By their numbers in onnx.proto: graph.input, then an input's name and its type.tensor_type.shape.
        inputs = _protobuf_fields(self.path.read_bytes(), 7, 11)
        return {
            _protobuf_fields(each, 1)[0].decode() for each in inputs if not _protobuf_fields(each, 2, 1, 2)
        }


def _open_session(path: Path, provider: str) -> Any:
    try:
        import onnxruntime
    except ModuleNotFoundError:
        raise LoadError(f"Serving {path} needs ONNX Runtime: pip install onnxruntime.") from None
    onnxruntime.disable_telemetry_events()
    if provider in CUDA_PROVIDERS:
        onnxruntime.preload_dlls()  # or it wouldn't find the CUDA libraries that pip installed
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", "0").split(",")[0])
    options.log_severity_level = _ONLY_FATAL_ERRORS
    try:
        session = onnxruntime.InferenceSession(path, options, providers=[provider])
    except Exception as error:
        cure = _LOCALE_CURE if "construct locale" in str(error) else ""
        raise LoadError(f"ONNX Runtime can't load {path}: {plain_message(error)}.{cure}") from None
    session.disable_fallback()  # or a provider's failure would move the model to the CPU for good
    if provider not in session.get_providers():
        raise LoadError(f"ONNX Runtime can't use {provider}. It has {', '.join(session.get_providers())}.")
    return session


def plain_message(error: Exception) -> str:
    """ONNX Runtime's message, without its codes and the places in its C++ source."""
    noise = r"^\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(cc|h):\d+ (.*? was false\. )?"
    text = re.sub(
        r"Non-zero status code returned while running (\w+) node\. Name:('.*?') Status Message:",
        r"In \1 node \2:",
        re.sub(noise, "", str(error)),
    )
    return " ".join(text.split()).rstrip(".")


def blames_shapes(message: str) -> bool:
    return _mentions(message, r"shaped?|reshaped|dimensions?|broadcast\w*|bounds")


def blames_inputs(message: str) -> bool:
    """Whether an error is about what the graph was given, and not about the machine."""
    return blames_shapes(message) or _mentions(message, "out of range|unknown category|by zero")


def _mentions(message: str, words: str) -> bool:
    cause = message.rpartition("': ")[2]  # after the name of the node, which may hold any word
    return bool(re.search(rf"\b({words})\b", cause, re.I)) and not re.search("memory|alloc|cuda", cause, re.I)


def _element_types(type_text: str) -> tuple[Datatype, ...]:
    """None are given unless NumPy and ONNX Runtime can pass them all to each other."""
    names = [_TYPE_NAMES.get(name, name) for name in re.findall(r"(\w+)[,)]", type_text)]
    is_carried = "sparse" not in type_text and "bfloat16" not in names and DATATYPES.keys() >= set(names)
    return tuple(DATATYPES[name] for name in names) if is_carried else ()


def _read_port(declared: Any, *, is_input: bool) -> Port:
    containers, elements = tuple(re.findall(r"(\w+)\(", declared.type)), _element_types(declared.type)
    if is_input and containers == ("optional", "tensor"):
        containers = ("tensor",)
    if not elements or (is_input and containers not in (("tensor",), ("seq", "tensor"), ("map", "tensor"))):
        raise LoadError(
            f"The graph's {declared.name!r} is {declared.type}, which can't be passed to or from ONNX "
            "Runtime. Export it with another type, such as a tensor of float32."
        )
    # A name such as "?" or "2*seq + 1" says only that the size varies.
    dims = (None if isinstance(dim, str) and not dim.isidentifier() else dim for dim in declared.shape)
    return Port(declared.name, containers, elements, tuple(dims) if containers == ("tensor",) else ())


def _protobuf_fields(message: bytes, *path: int) -> list[bytes]:
    """The nested fields with these numbers. This needs no schema, which only the onnx package has."""
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.unknown_fields import UnknownFieldSet

    found = [message]
    for number in path:
        messages: list[Any] = [UnknownFieldSet(Empty.FromString(each)) for each in found]
        found = [field.data for fields in messages for field in fields if field.field_number == number]
    return found
