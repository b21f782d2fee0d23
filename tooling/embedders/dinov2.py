"""DINOv2, which compares pictures by their looks alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tooling.accounts import Accounts
from tooling.embedders import people
from tooling.embedders.base import Encoder, PictureEmbedder, Vectors, in_batches
from tooling.embedders.runtime import PICTURE, VisionModel
from tooling.hub import load_model

GRID = 16
"""Patches along each side of a picture."""

_BATCH = 8
_SIDE = 224
_MEAN = np.array([0.485, 0.456, 0.406], dtype=np.float32)
_DEVIATION = np.array([0.229, 0.224, 0.225], dtype=np.float32)


class Dinov2(PictureEmbedder):
    service = "dinov2"
    default_model = "facebook/dinov2-small"

    def __init__(self, model: str, accounts: Accounts) -> None:
        super().__init__(model, accounts)
        self.sure = 0.85 if model == self.default_model else None
        self._encode = VisionModel(
            Encoder(model, lambda: _load(model), _last_states, PICTURE, "bfloat16")
        )

    def embed_pictures(self, pictures: Sequence[Image.Image]) -> Vectors:
        return in_batches(pictures, _BATCH, lambda some: self._tokens(some)[:, 0])

    def embed_patches(self, pictures: Sequence[Image.Image]) -> Vectors:
        """Return a grid of unit vectors for each picture."""
        patches = in_batches(pictures, _BATCH, lambda some: self._tokens(some)[:, -(GRID**2) :])
        return patches.reshape(len(pictures), GRID, GRID, -1)

    def are_people(self, vectors: Vectors) -> NDArray[np.bool_]:
        if self.model != self.default_model:
            return super().are_people(vectors)
        return people.are_people(vectors, "dinov2")

    def _tokens(self, pictures: Sequence[Image.Image]) -> Vectors:
        return np.stack([self._encode.outputs(_pixels(picture))[0] for picture in pictures])


def _last_states(model: Any, pixels: Any) -> tuple[Any]:
    return (model(pixel_values=pixels).last_hidden_state,)


def _pixels(picture: Image.Image) -> Vectors:
    # Squashed rather than cut to the centre: a tall meme's top and bottom panels matter.
    square = picture.convert("RGB").resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)
    scaled = (np.asarray(square, dtype=np.float32) / 255 - _MEAN) / _DEVIATION
    return scaled.astype(np.float32).transpose(2, 0, 1)


def _load(name: str) -> Any:
    model = load_model(name)
    if not model.config.model_type.startswith("dino"):
        raise ValueError(f"it is a {model.config.model_type} model")
    return model
