"""PyTorch modules, by both of torch.onnx's exporters, and a transformer as Hugging Face publishes it."""

import shutil

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from torch import nn

from tests.slow.onnx.exports import Export


class Function(nn.Module):
    """A module that calls `function` with its layers, and then its inputs."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*self.layers, *inputs)


def _export(module, *, dynamo=False, options=None, is_batched=True, rows=None, settings=None, **shapes):
    """In a shape, "batch" is the rows, and any other name varies. An input named "ids" holds integers."""

    def draw(random, count):
        sizes = {dim: int(random.choice([8, 12])) for dim in ("t", "h", "w", "docs")} | {"batch": count}
        feeds = {}
        for name, dims in shapes.items():
            values = np.asarray(random.random([sizes.get(dim, dim) for dim in dims]), np.float32)
            feeds[name] = (values * 49 + 1).astype(np.int64) if name == "ids" else values
        return feeds

    def save(path):
        example = tuple(map(torch.from_numpy, draw(np.random.default_rng(0), rows or 3).values()))
        axes = [{at: dim for at, dim in enumerate(dims) if isinstance(dim, str)} for dims in shapes.values()]
        if dynamo:
            dynamic = {"dynamic_shapes": (tuple(axes),) if isinstance(module, Function) else tuple(axes)}
        else:
            dynamic = {"dynamic_axes": dict(zip(shapes, axes, strict=True))}
        torch.onnx.export(
            module.eval(), example, path, input_names=list(shapes), dynamo=dynamo, **dynamic, **options or {}
        )

    return Export(save, draw, is_batched, rows, settings or {})


def _perceptron(outputs=3):
    return nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, outputs))


def _convolutions():
    return nn.Sequential(nn.Conv2d(3, 4, 3, stride=2), nn.ReLU(), nn.Upsample(scale_factor=2))


def _encoder():
    def encode(embed, attend, ids):
        x = embed(ids)
        scores = (attend(x) @ x.transpose(1, 2)).masked_fill((ids == 0)[:, None], -1e9)
        return scores.softmax(-1) @ x

    return Function(encode, nn.Embedding(51, 8), nn.Linear(8, 8))


def _sentences(random, rows):
    ids = random.integers(1000, 20000, (rows, random.integers(3, 20)))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


ROWS = ("batch", 6)
IMAGES = ("batch", 3, "h", "w")

EXPORTS = {
    "mlp": _export(_perceptron(), x=ROWS),
    "mlp_dynamo": _export(_perceptron(), dynamo=True, x=ROWS),
    "mlp_one_row": _export(_perceptron(), rows=1, is_batched=False, x=(1, 6)),
    "mlp_four_rows": _export(_perceptron(), rows=4, is_batched=False, x=(4, 6)),
    "mlp_weights_as_inputs": _export(_perceptron(), options={"keep_initializers_as_inputs": True}, x=ROWS),
    "convolutions": _export(_convolutions(), x=IMAGES),
    "convolutions_dynamo": _export(_convolutions(), dynamo=True, x=IMAGES),
    "strides_dynamo": _export(nn.Conv1d(2, 2, 3, stride=2), dynamo=True, x=("batch", 2, "t")),
    "lstm": _export(nn.LSTM(6, 5), x=("t", "batch", 6)),
    "gru_batch_first": _export(nn.GRU(6, 5, batch_first=True), x=("batch", "t", 6)),
    "attention_padded": _export(_encoder(), settings={"pad": 0}, ids=("batch", "t")),
    "attention_dynamo": _export(_encoder(), dynamo=True, ids=("batch", "t")),
    "temperature": _export(
        Function(lambda net, x, t: (net(x) / t).softmax(1), _perceptron()),
        is_batched=False,
        x=ROWS,
        temperature=(),
    ),
    "top_two": _export(Function(lambda net, x: tuple(net(x).topk(2)), _perceptron()), x=ROWS),
    "loss": _export(
        Function(lambda net, x: (net(x), net(x).mean()), _perceptron()), is_batched=False, x=ROWS
    ),
    "detections": _export(Function(lambda x: x[x[:, 0] > 0.5]), is_batched=False, x=ROWS),
    "similarities": _export(Function(lambda q, d: q @ d.T), is_batched=False, q=ROWS, d=("docs", 6)),
    "centred": _export(Function(lambda x: x - x.mean(0)), is_batched=False, x=ROWS),
    "minilm": Export(
        lambda path: shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path),
        _sentences,
        settings={"pad": 0},
    ),
}
