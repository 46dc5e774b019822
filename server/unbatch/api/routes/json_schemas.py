"""The schemas of :predict's bodies, which hold the schemas of the types that a model declares."""

import json
import re
from collections.abc import Mapping
from typing import Any

from unbatch.models.signature import Signature
from unbatch.models.spec import TensorSpec


class PredictSchemas:
    def __init__(self) -> None:
        self.components: dict[str, Any] = {}  # what the schemas so far refer to

    def request(self, signature: Signature) -> dict[str, Any]:
        row = self._object(f"{signature.name}.inputs", signature.inputs)
        row["required"] = [name for name in signature.inputs if name not in signature.defaults]
        instances = {"type": "array", "items": row}
        return {"type": "object", "properties": {"instances": instances, "parameters": {"type": "object"}}}

    def reply(self, signature: Signature) -> dict[str, Any]:
        row = self._object(f"{signature.name}.outputs", signature.reply_outputs)
        only, *others = row["properties"].values()
        return {
            "type": "object",
            "properties": {"predictions": {"type": "array", "items": row if others else only}},
        }

    def _object(self, owner: str, specs: Mapping[str, TensorSpec]) -> dict[str, Any]:
        properties = {name: self._of(f"{owner}.{name}", spec) for name, spec in specs.items()}
        return {"type": "object", "properties": properties}

    def _of(self, owner: str, spec: TensorSpec) -> dict[str, Any]:
        if not spec.schema:
            return {"description": str(spec)}
        prefix = re.sub(r"[^\w.\-]", "_", owner, flags=re.ASCII)  # two models may have types of one name
        schema: dict[str, Any] = json.loads(
            spec.schema.replace('"#/$defs/', f'"#/components/schemas/{prefix}.')
        )
        self.components |= {f"{prefix}.{name}": each for name, each in schema.pop("$defs", {}).items()}
        return schema
