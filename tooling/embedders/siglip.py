"""The picture half of SigLIP2, which knows a character again in another drawing."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from tooling.embedders.base import Encoder, Vectors, unit
from tooling.embedders.runtime import PICTURE, VisionModel
from tooling.hub import load_model

MODEL = "google/siglip2-base-patch16-224"
GRID = 14
"""Patches along each side of a picture."""

_SIZE = (224, 224)
_EARLY_LAYERS = 8
"""Of twelve. After these a patch still describes its own place, and later the whole picture."""


class Siglip:
    def __init__(self) -> None:
        load = partial(load_model, MODEL, "SiglipVisionModel")
        self._model = VisionModel(Encoder(MODEL, load, _whole_and_patches, PICTURE, "int8"))

    def embed_pictures(self, pictures: Sequence[Image.Image]) -> Vectors:
        return unit(np.stack([self._model.outputs(_pixels(one))[0] for one in pictures]))

    def embed_patches(self, pictures: Sequence[Image.Image]) -> Vectors:
        """Return a grid of unit vectors for each picture."""
        patches = np.stack([self._model.outputs(_pixels(one))[1] for one in pictures])
        return unit(patches).reshape(len(pictures), GRID, GRID, -1)


def _whole_and_patches(model: Any, pixels: Any) -> tuple[Any, Any]:
    outputs = model(pixel_values=pixels, output_hidden_states=True)
    return outputs.pooler_output, outputs.hidden_states[_EARLY_LAYERS]


def _pixels(picture: Image.Image) -> Vectors:
    square = picture.convert("RGB").resize(_SIZE, Image.Resampling.BICUBIC)
    return (np.asarray(square, np.float32) / 127.5 - 1).transpose(2, 0, 1)
