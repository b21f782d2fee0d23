"""The picture half of SigLIP2, which knows a character again in another drawing."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from tooling.embedders.base import Vectors, VisionModel, in_batches
from tooling.hub import load_model

MODEL = "google/siglip2-base-patch16-224"
GRID = 14
"""Patches along each side of a picture."""

_SIZE = (224, 224)
_BATCH = 8
_EARLY_LAYERS = 8
"""Of twelve. After these a patch still describes its own place, and later the whole picture."""


class Siglip:
    """The model runs in two stages, so that a picture's patches and its vector share the first."""

    def __init__(self) -> None:
        load = partial(load_model, MODEL, "SiglipVisionModel")
        self._model = VisionModel(MODEL, load, _early_layers)

    def embed_pictures(self, pictures: Sequence[Image.Image]) -> Vectors:
        return in_batches(pictures, _BATCH, lambda some: self._late_layers(self._states(some)))

    def embed_patches(self, pictures: Sequence[Image.Image]) -> Vectors:
        """Return a grid of unit vectors for each picture."""
        return in_batches(pictures, _BATCH, self._states).reshape(len(pictures), GRID, GRID, -1)

    def _states(self, pictures: Sequence[Image.Image]) -> Vectors:
        return self._model([_pixels(picture) for picture in pictures])

    def _late_layers(self, early: Vectors) -> Any:
        import torch

        with self._model.use() as model:
            states, tower = torch.from_numpy(early).to(model.device), _tower(model)
            for layer in tower.encoder.layers[_EARLY_LAYERS:]:
                states = layer(states, attention_mask=None)
            return tower.head(tower.post_layernorm(states)).cpu().numpy()


def _early_layers(model: Any, pixels: Any) -> Any:
    tower = _tower(model)
    states = tower.embeddings(pixels)
    for layer in tower.encoder.layers[:_EARLY_LAYERS]:
        states = layer(states, attention_mask=None)
    return states


def _tower(model: Any) -> Any:
    """Return the module that holds the layers, which some releases of transformers wrap."""
    return getattr(model, "vision_model", model)


def _pixels(picture: Image.Image) -> Vectors:
    square = picture.convert("RGB").resize(_SIZE, Image.Resampling.BICUBIC)
    return (np.asarray(square, np.float32) / 127.5 - 1).transpose(2, 0, 1)
