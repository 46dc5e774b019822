"""Text from outside may quote a caller, and must not pass for log lines or terminal commands."""

import re

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]")


def quoted(text: str) -> str:
    """Its control characters are escaped, and each line after the first is marked."""
    return "\n  | ".join(_UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text).splitlines())
