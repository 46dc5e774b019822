"""Finds people, places and organisations in English text, with dslim/bert-base-NER (MIT)."""

from pydantic import BaseModel
from transformers import pipeline

import unbatch


class Entity(BaseModel):
    word: str
    entity_group: str  # PER, LOC, ORG or MISC
    score: float
    start: int  # in characters
    end: int


@unbatch.model(
    inputs={"text": "str"},
    outputs={"entities": list[Entity]},
    example={"text": "Ada Lovelace was born in London."},
)
class NER:
    def __init__(self, *, device: str = "cpu") -> None:
        # With a stride, a text of over 512 tokens is read in overlapping parts, and not cut short.
        self.find = pipeline(
            "token-classification",
            "dslim/bert-base-NER",
            device=device,
            aggregation_strategy="first",
            stride=64,
        )

    def __call__(self, text: list[str], *, groups: list[str] | None = None) -> list[list[Entity]]:
        return [
            [Entity(**entity) for entity in found if not groups or entity["entity_group"] in groups]
            for found in self.find(text, batch_size=len(text))
        ]
