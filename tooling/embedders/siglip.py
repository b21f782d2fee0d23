"""The picture half of SigLIP2, which knows a character again in another drawing."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from PIL import Image

from tooling.embedders.base import Vectors, VisionModel, in_batches
from tooling.hub import load_model

MODEL = "google/siglip2-base-patch16-224"

_SIZE = (224, 224)


class Siglip:
    def __init__(self) -> None:
        load = partial(load_model, MODEL, "SiglipVisionModel")
        self._encode = VisionModel(MODEL, load, "pooler_output")

    def embed_pictures(self, pictures: Sequence[Image.Image]) -> Vectors:
        return in_batches(pictures, 8, lambda some: self._encode(list(map(_pixels, some))))


def _pixels(picture: Image.Image) -> Vectors:
    square = picture.convert("RGB").resize(_SIZE, Image.Resampling.BICUBIC)
    return (np.asarray(square, np.float32) / 127.5 - 1).transpose(2, 0, 1)
