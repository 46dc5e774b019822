"""The sentiment of English text, on PyTorch: DistilBERT fine-tuned on SST-2 (Hugging Face, Apache 2.0)."""

from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import unbatch

CHECKPOINT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


@unbatch.model(
    inputs={"text": "str"},
    outputs={"label": "str", "probability": "float32"},
    example={"text": "A warm, funny film that never drags."},
)
class Sentiment:
    def __init__(self, worker_index: int, *, device: str = "cpu") -> None:
        if device == "cuda":  # one GPU for each worker, in turn
            device = f"cuda:{worker_index % max(torch.cuda.device_count(), 1)}"
        self.device = device
        self.tokenizer = AutoTokenizer.from_pretrained(CHECKPOINT)
        # eval() turns off dropout, and the batch statistics that would mix one caller's rows with another's.
        self.network = AutoModelForSequenceClassification.from_pretrained(CHECKPOINT).to(device).eval()

    @torch.inference_mode()
    def __call__(self, text: list[str]) -> dict[str, Any]:
        tokens = self.tokenizer(text, padding=True, truncation=True, return_tensors="pt").to(self.device)
        probability, best = self.network(**tokens).logits.softmax(dim=1).max(dim=1)
        labels = self.network.config.id2label
        # A tensor may be returned as it is, from any device.
        return {"label": [labels[index] for index in best.tolist()], "probability": probability}
