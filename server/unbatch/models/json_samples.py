"""A plain value that fits a JSON Schema. A rule that the schema doesn't show may still refuse it."""

import math
from typing import Any

_TEXT = "some text"
_TEXT_BY_FORMAT = {
    "date": "2000-01-01",
    "date-time": "2000-01-01T00:00:00Z",
    "time": "00:00:00",
    "duration": "PT1S",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "uri": "https://example.com/",
    "email": "someone@example.com",
}
_MAX_DEPTH = 6  # a type may hold itself
_MAX_LENGTH = 4096


def sample_value(schema: dict[str, Any]) -> Any:
    return _sample(schema, schema.get("$defs", {}), 0) if schema else {"text": _TEXT}


def _sample(schema: Any, definitions: dict[str, Any], depth: int) -> Any:
    def inner(part: Any) -> Any:
        return _sample(part, definitions, depth + 1)

    if not isinstance(schema, dict) or depth > 2 * _MAX_DEPTH:
        return _TEXT
    if "$ref" in schema:
        return inner(definitions.get(schema["$ref"].rpartition("/")[2]))
    if "const" in schema:
        return schema["const"]
    if known := schema.get("examples") or schema.get("enum"):
        return known[0]
    if choices := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return inner(choices[0 if depth < _MAX_DEPTH else -1])  # null comes last
    match schema.get("type"):
        case "object":
            return {name: inner(schema["properties"][name]) for name in schema.get("required", ())}
        case "array" if "prefixItems" in schema:
            return list(map(inner, schema["prefixItems"]))
        case "array":
            count = min(schema.get("minItems", depth < _MAX_DEPTH), _MAX_LENGTH)
            return [inner(schema.get("items"))] * count if count else []
        case "integer":
            return math.ceil(_number(schema))
        case "number":
            return float(_number(schema))
        case "boolean":
            return True
        case "null":
            return None
    text = _TEXT_BY_FORMAT.get(schema.get("format", ""), _TEXT)
    return text.ljust(min(schema.get("minLength", 0), _MAX_LENGTH), "s")[: schema.get("maxLength")]


def _number(schema: dict[str, Any]) -> float:
    low: float = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf))
    high: float = schema.get("maximum", schema.get("exclusiveMaximum", math.inf))
    if low < 1 < high:
        return 1
    return low + 1 if high == math.inf else high - 1 if low == -math.inf else (low + high) / 2
