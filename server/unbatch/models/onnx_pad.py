"""The setting `pad`, which does for an ONNX file what the decorator's argument does for Python."""

from collections.abc import Mapping
from dataclasses import replace

from unbatch.models.errors import LoadError
from unbatch.models.onnx_signature import ONNX_PLATFORM
from unbatch.models.settings import Pad
from unbatch.models.signature import Signature
from unbatch_client.wire.values import convert


def with_pad(signature: Signature, pad: Pad) -> Signature:
    if pad in (None, {}):
        return signature
    try:
        if signature.platform != ONNX_PLATFORM:
            raise ValueError("The setting pad is for ONNX files. A Python model gives it to @unbatch.model.")
        if not signature.input_dims:
            raise ValueError("There is nothing for pad to fill, as no input's size varies.")
        if not isinstance(pad, Mapping):
            pad = {name: pad or 0 for name, spec in signature.inputs.items() if spec.dim_names}
        return replace(signature, pad={name: _fill(signature, name, value) for name, value in pad.items()})
    except ValueError as error:
        inputs = ", ".join(f"{name} ({spec})" for name, spec in signature.inputs.items())
        raise LoadError(
            f"Model {signature.name!r}, which takes {inputs}: {error} "
            "To give models different values, set pad in each one's [models.NAME] table."
        ) from None


def _fill(signature: Signature, name: str, value: object) -> object:
    if name not in signature.inputs:
        raise ValueError(f"pad lists {name!r}, which is not an input.")
    try:
        return convert(value, signature.inputs[name].datatype).item()
    except ValueError as error:
        raise ValueError(f"pad[{name!r}] {error}.") from None
