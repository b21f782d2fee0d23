"""DINOv2, which compares pictures by their looks alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from tooling.embedders.base import LazyModel, Recent, Vectors, in_batches
from tooling.hub import best_device, fetch_model, quiet_transformers

DEFAULT_MODEL = "facebook/dinov2-small"
GRID = 16
"""Patches along each side of a picture."""

_BATCH = 8
_SIDE = 224
_MEAN = np.array([0.485, 0.456, 0.406], dtype=np.float32)
_DEVIATION = np.array([0.229, 0.224, 0.225], dtype=np.float32)


class Dinov2:
    def __init__(self, model: str = DEFAULT_MODEL) -> None:
        self.name = f"dinov2:{model}"
        self.sure: float | None = 0.85 if model == DEFAULT_MODEL else None
        self._model = LazyModel(self.name, lambda: _load(model))
        self._recent = Recent(self._encode)

    def embed_pictures(self, pictures: Sequence[Image.Image]) -> Vectors:
        return in_batches(pictures, _BATCH, lambda some: self._tokens(some)[:, 0])

    def embed_patches(self, pictures: Sequence[Image.Image]) -> Vectors:
        """For each picture, a grid of unit vectors."""
        patches = in_batches(pictures, _BATCH, lambda some: self._tokens(some)[:, -(GRID**2) :])
        return patches.reshape(len(pictures), GRID, GRID, -1)

    def _tokens(self, pictures: Sequence[Image.Image]) -> Vectors:
        return self._recent([_pixels(picture) for picture in pictures])

    def _encode(self, pixels: Vectors) -> Any:
        import torch

        with self._model.use() as model:
            batch = torch.from_numpy(pixels).to(model.device)
            return model(pixel_values=batch).last_hidden_state.cpu().numpy()


def _pixels(picture: Image.Image) -> Vectors:
    # Squashed rather than cut to the centre: a tall meme's top and bottom panels matter.
    square = picture.convert("RGB").resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)
    scaled = (np.asarray(square, dtype=np.float32) / 255 - _MEAN) / _DEVIATION
    return scaled.astype(np.float32).transpose(2, 0, 1)


def _load(name: str) -> Any:
    import torch
    from transformers import AutoConfig, AutoModel

    quiet_transformers()
    folder = fetch_model(name)
    config = AutoConfig.from_pretrained(folder)
    if not config.model_type.startswith("dino"):
        raise ValueError(f"it is a {config.model_type} model")
    return AutoModel.from_pretrained(folder, dtype=torch.float32).to(best_device()).eval()
