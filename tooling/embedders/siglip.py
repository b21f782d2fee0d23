"""The picture half of SigLIP2, which knows a character again in another drawing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from tooling.embedders.base import LazyModel, Recent, Vectors, in_batches
from tooling.hub import best_device, fetch_model, quiet_transformers

MODEL = "google/siglip2-base-patch16-224"

_SIZE = (224, 224)


class Siglip:
    def __init__(self) -> None:
        self._model = LazyModel(MODEL, _load)
        self._recent = Recent(self._encode)

    def embed_pictures(self, pictures: Sequence[Image.Image]) -> Vectors:
        return in_batches(pictures, 8, lambda some: self._recent(list(map(_pixels, some))))

    def _encode(self, pixels: Vectors) -> Any:
        import torch

        with self._model.use() as model:
            batch = torch.from_numpy(pixels).to(model.device)
            return model(pixel_values=batch).pooler_output.cpu().numpy()


def _pixels(picture: Image.Image) -> Vectors:
    square = picture.convert("RGB").resize(_SIZE, Image.Resampling.BICUBIC)
    return (np.asarray(square, np.float32) / 127.5 - 1).transpose(2, 0, 1)


def _load() -> Any:
    import torch
    from transformers import SiglipVisionModel

    quiet_transformers()
    model = SiglipVisionModel.from_pretrained(fetch_model(MODEL), dtype=torch.float32)
    return model.to(best_device()).eval()
