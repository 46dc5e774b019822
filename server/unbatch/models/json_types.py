"""Between JSON text and the objects that a model takes and gives. Only a worker runs a user's types."""

import json
from typing import TYPE_CHECKING, Any

from unbatch_client.errors import brief
from unbatch_client.wire.json_rows import JsonText, parse_value

if TYPE_CHECKING:
    from pydantic import TypeAdapter, ValidationError


class JsonType:
    """A spec that is "json", or a type that pydantic understands.

    A ValueError here continues a sentence that the caller starts with the input's or output's name.
    """

    def __init__(self, declared: Any) -> None:
        self._adapter: TypeAdapter[Any] | None = None
        if not isinstance(declared, str):
            import pydantic  # slow to import, and plain JSON doesn't need it

            self._adapter = pydantic.TypeAdapter(declared)

    def read(self, text: bytes) -> Any:
        if not self._adapter:
            return parse_value(text)
        try:
            return self._adapter.validate_json(text)
        except ValueError as error:
            raise _explained(error) from None

    def write(self, value: object) -> JsonText:
        if self._adapter:
            try:
                checked = self._adapter.validate_python(value)
                value = self._adapter.dump_python(checked, mode="json", by_alias=True, warnings="error")
            except ValueError as error:
                raise _explained(error) from None
        return JsonText.of(value)


def schema_of(declared: Any, *, is_input: bool) -> str:
    """A type's JSON Schema, as text. This is all that the HTTP process learns of the type."""
    from pydantic import TypeAdapter

    try:
        return json.dumps(
            TypeAdapter(declared).json_schema(mode="validation" if is_input else "serialization")
        )
    except Exception as error:
        raise ValueError(
            f'{declared!r} is neither a spec like "float32[3,height,width]", nor a type that pydantic can '
            f"write as JSON. {str(error).splitlines()[0]}"
        ) from None


def _explained(error: "ValueError | ValidationError") -> ValueError:
    if not hasattr(error, "errors"):
        return ValueError(f"can't be written as JSON: {error}")
    problem = error.errors()[0]
    path = "".join(f"[{brief(step)}]" for step in problem["loc"])
    found = "" if problem["type"] == "missing" else f", which is {brief(problem['input'])}"
    return ValueError(f"is not valid{' at ' if path else ''}{path}{found}: {problem['msg'].rstrip('.')}")
