"""The Open Inference Protocol's datatypes, and the NumPy types that hold them."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


@dataclass(frozen=True)
class Datatype:
    name: str  # as in a spec and in NumPy
    wire_name: str  # as in the protocol
    struct_code: str = ""  # for the struct module, if that can pack the type

    @cached_property
    def is_string(self) -> bool:
        return self.wire_name == "BYTES"

    @cached_property
    def is_json(self) -> bool:
        return self.name == "json"

    @cached_property
    def is_float(self) -> bool:
        return "float" in self.name

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        if self.name == "bfloat16":
            import ml_dtypes  # slow to import, and rarely needed

            return cast(np.dtype[Any], np.dtype(ml_dtypes.bfloat16))
        # NumPy's fixed-width strings lose trailing NULs.
        return np.dtype(object if self.is_string else self.name)


DATATYPES = {
    datatype.name: datatype
    for datatype in (
        Datatype("bool", "BOOL"),
        Datatype("uint8", "UINT8", "B"),
        Datatype("uint16", "UINT16", "H"),
        Datatype("uint32", "UINT32", "I"),
        Datatype("uint64", "UINT64", "Q"),
        Datatype("int8", "INT8", "b"),
        Datatype("int16", "INT16", "h"),
        Datatype("int32", "INT32", "i"),
        Datatype("int64", "INT64", "q"),
        Datatype("float16", "FP16", "e"),
        Datatype("bfloat16", "BF16"),
        Datatype("float32", "FP32", "f"),
        Datatype("float64", "FP64", "d"),
        Datatype("str", "BYTES"),
        Datatype("bytes", "BYTES"),
    )
}
JSON = Datatype("json", "BYTES")  # not in DATATYPES, since it can't have dimensions
# BYTES means `bytes`, which is listed last.
WIRE_DATATYPES = {datatype.wire_name: datatype for datatype in DATATYPES.values()}


def datatype_of(array: Array) -> Datatype:
    """The datatype that holds `array` unchanged. Raises ValueError if there is none."""
    return _datatype_for(array.dtype)


@lru_cache  # NumPy works out a type's name in Python, each time that it is asked
def _datatype_for(dtype: np.dtype[Any]) -> Datatype:
    if dtype.kind in "OSUT":
        return DATATYPES["bytes"]
    if dtype.name not in DATATYPES:
        raise ValueError(f"has type {dtype}, which the protocol can't carry")
    return DATATYPES[dtype.name]
