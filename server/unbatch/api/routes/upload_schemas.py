"""How /docs describes a model's uploads, so that its page shows a button for each file."""

import json
from typing import Any

from unbatch.api.protocols.uploads import FORM_TYPE, file_inputs, required_parts, takes_one_file
from unbatch.models.signature import Signature

_FILE = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}
_FILE_TYPES = ("image/*", "audio/*", "video/*", "application/pdf")


def upload_bodies(signature: Signature) -> dict[str, Any]:
    """OpenAPI's `content`, by media type. It is empty for a model that takes no file."""
    files = file_inputs(signature)
    if not files:
        return {}
    parts = {
        name: _field(str(spec), _default_text(signature, name)) for name, spec in signature.inputs.items()
    }
    parts |= dict.fromkeys(files, _FILE)
    parts |= {name: _field("A parameter", spec.default) for name, spec in signature.parameters.items()}
    form = {"type": "object", "properties": parts, "required": required_parts(signature)}
    alone = dict.fromkeys(_FILE_TYPES if takes_one_file(signature) else (), _FILE)
    return {media_type: {"schema": schema} for media_type, schema in ({FORM_TYPE: form} | alone).items()}


def _field(description: str, value: object) -> dict[str, str]:
    """The page would fill a field that has no example with the word "string"."""
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value)
    return {"type": "string", "description": description, "example": text}


def _default_text(signature: Signature, name: str) -> str | None:
    """A blank field gets its input's default, unless the input is text."""
    is_text = name in signature.defaults and str(signature.inputs[name]) == "str"
    return signature.defaults[name].item() if is_text else None
