"""Text to vectors with all-MiniLM-L6-v2 (Sentence Transformers, Apache 2.0), on ONNX Runtime."""

import os

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Padding, Tokenizer, Truncation, set_max_threads

import unbatch

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256


@unbatch.model(
    inputs={"text": "str"},
    outputs={"embedding": "float32[384]"},
    example={"text": "A cat sleeps on the warm windowsill."},
)
class Embeddings:
    def __init__(self, *, onnx_file: str = "onnx/model.onnx") -> None:
        # The server sets this to the worker's share of the cores. Neither library reads it by itself.
        threads = int(os.environ.get("OMP_NUM_THREADS", "0").split(",")[0])
        set_max_threads(threads or None)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        onnxruntime.disable_telemetry_events()
        self.session = onnxruntime.InferenceSession(hf_hub_download(REPOSITORY, onnx_file), options)

        tokenizer = Tokenizer.from_pretrained(REPOSITORY)
        tokenizer.padding = Padding()  # to the longest text of the batch
        tokenizer.truncation = Truncation(MAX_TOKENS)
        self.tokenizer = tokenizer.compile()

    def __call__(self, text: list[str]) -> NDArray[np.float32]:
        encodings = self.tokenizer.encode_batch(text)
        ids = np.array([encoding.ids for encoding in encodings], np.int64)
        mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        (tokens,) = self.session.run(None, feeds)

        # Without the mask, a vector would depend on its padding, and so on other callers' texts.
        total: NDArray[np.float32] = tokens.sum(axis=1, where=mask[:, :, np.newaxis] == 1)
        return total / np.linalg.norm(total, axis=1, keepdims=True)
