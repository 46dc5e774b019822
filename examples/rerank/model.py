"""Scores how well a document answers a query, with cross-encoder/ms-marco-MiniLM-L6-v2 (Apache 2.0)."""

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import unbatch

REPOSITORY = "cross-encoder/ms-marco-MiniLM-L6-v2"


@unbatch.model(
    inputs={"query": "str", "document": "str"},
    outputs={"score": "float32", "prompt_tokens": "int64"},
    example={"query": "Why is the sky blue?", "document": "Air scatters blue light more than red."},
)
class Rerank:
    def __init__(self, *, device: str = "cpu") -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)
        self.network = AutoModelForSequenceClassification.from_pretrained(REPOSITORY).to(device)

    @torch.inference_mode()
    def __call__(self, query: list[str], document: list[str], *, raw_scores: bool = False):
        tokens = self.tokenizer(query, document, padding=True, truncation=True, return_tensors="pt")
        logits = self.network(**tokens.to(self.network.device)).logits[:, 0]
        return {
            "score": (logits if raw_scores else logits.sigmoid()).cpu(),
            "prompt_tokens": tokens["attention_mask"].sum(dim=1).cpu(),
        }
