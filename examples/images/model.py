"""Names what a photo shows, with microsoft/resnet-50 (Apache 2.0), as a pipeline of three steps."""

import io
import json
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

import unbatch

WEIGHTS = "microsoft/resnet-50"


def plain_jpeg() -> bytes:
    Image.new("RGB", (8, 8), "orange").save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


@unbatch.model(
    inputs={"image": "bytes"},
    outputs={"pixels": "uint8[224,224,3]"},  # a quarter the size of float32, on its way to the network
    example={"image": plain_jpeg()},
    per_row=True,
    workers=2,
)
def decode(image: bytes) -> np.ndarray:
    try:
        photo = ImageOps.exif_transpose(Image.open(io.BytesIO(image))).convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise unbatch.InvalidArgument(f"The image can't be read: {error}") from None
    # As in training: the middle 224 pixels, once the shorter side is 256.
    return np.asarray(ImageOps.fit(photo, (256, 256), Image.Resampling.BICUBIC))[16:240, 16:240]


@unbatch.model(inputs={"pixels": "uint8[224,224,3]"}, outputs={"logits": "float32[1000]"})
class Network:
    def __init__(self, *, device: str = "cpu") -> None:
        # Imported here, since every step's workers run this file, and only this step needs them.
        import torch
        from transformers import ResNetForImageClassification

        self.torch, self.device = torch, device
        self.network = ResNetForImageClassification.from_pretrained(WEIGHTS).to(device)
        self.mean = torch.tensor([0.485, 0.456, 0.406], device=device)
        self.deviation = torch.tensor([0.229, 0.224, 0.225], device=device)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        with self.torch.inference_mode():
            scaled = (self.torch.tensor(pixels, device=self.device) / 255 - self.mean) / self.deviation
            return self.network(scaled.permute(0, 3, 1, 2)).logits.cpu().numpy()


@unbatch.model(inputs={"logits": "float32[1000]"}, outputs={"labels": "json"}, per_row=True)
class Top:
    def __init__(self) -> None:
        with open(hf_hub_download(WEIGHTS, "config.json")) as config:
            self.names = json.load(config)["id2label"]

    def __call__(self, logits: np.ndarray, *, k: int = 3) -> list[dict[str, Any]]:
        scores = np.exp(logits - logits.max())
        scores /= scores.sum()
        return [{"label": self.names[str(at)], "score": float(scores[at])} for at in np.argsort(-scores)[:k]]


classify = unbatch.pipeline(decode, Network, Top, name="classify")
