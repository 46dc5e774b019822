"""Files as they travel: under a media type, or in JSON as {"b64": text}."""

import base64
from typing import Any

from unbatch_client.errors import brief


def is_media_type(name: str) -> bool:
    return name.startswith(("image/", "audio/", "video/")) or name == "application/pdf"


def is_b64(value: object) -> bool:
    return isinstance(value, dict) and len(value) == 1 and "b64" in value


def from_b64(text: Any) -> bytes:
    """Takes either alphabet, with or without padding, and wrapped in lines or not.

    Raises a ValueError that continues a sentence begun with the tensor's name.
    """
    try:
        letters = "".join(str.split(text)).rstrip("=").replace("-", "+").replace("_", "/")
        return base64.b64decode(letters + "=" * (-len(letters) % 4), validate=True)
    except (TypeError, ValueError):
        raise ValueError(f"holds the b64 value {brief(text)}, which is not base64") from None


def to_b64(string: str | bytes) -> dict[str, str]:
    return {"b64": base64.b64encode(string.encode() if isinstance(string, str) else string).decode()}


def to_text_or_b64(string: str | bytes) -> str | dict[str, str]:
    try:
        return string if isinstance(string, str) else string.decode()
    except UnicodeDecodeError:
        return to_b64(string)  # JSON has no other way to carry it
