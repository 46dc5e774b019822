from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

import unbatch


class Item(BaseModel):
    name: str
    count: int = Field(ge=0)


class Order(BaseModel):
    items: list[Item]
    speed: Literal["slow", "fast"] = "slow"


@unbatch.model(inputs={"doc": "json"}, outputs={"same": "json"}, per_row=True)
def echo(doc, *, tags: list[int] = ()):
    return {"odd": {1}.add, "arrays": {"a": np.arange(2), "b": np.float32(0.5)}}.get(str(doc), tags or doc)


@unbatch.model(
    inputs={"order": Order, "scale": "int64", "note": "json"},
    outputs={"items": list[Item], "note": "json", "calls": "int64"},
    defaults={"scale": 1, "note": ["none"]},
    check_independence=False,
)
class Orders:
    calls = 0

    def __call__(self, order, scale, note):
        self.calls += 1
        return [
            {
                "items": [{"name": item.name, "count": item.count * times} for item in each.items],
                "note": own_note,
                "calls": self.calls,
            }
            for each, times, own_note in zip(order, scale, note, strict=True)
        ]
