"""How alike two figures look, and which library pictures a meme's figures resemble."""

import zlib
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, cast

import numpy as np
from PIL import Image

from tooling import embedders
from tooling.boxes import Box
from tooling.colours import histogram
from tooling.embedders import Vectors, dinov2, siglip
from tooling.errors import require
from tooling.figures import Figure, find_figures

CANDIDATES = 100
CLOSE = 0.74
"""The cosine under SigLIP2 from which a figure is worth offering."""

_COARSE, _FINE = (8, 10, 10), (24, 32, 32)
_COARSE_WEIGHT = 0.5
_SHRINKAGE = 3
_TIE_BREAK = 5


class Appearance(NamedTuple):
    """What a library keeps of a figure."""

    vector: Vectors
    """SigLIP2's vector and then a coarse colour histogram, for finding candidates."""
    colours: bytes
    """A fine histogram, compressed, for ranking them."""


class FigureEncoder:
    name = f"figures-1:{siglip.MODEL}"
    """The number rises whenever old appearances can no longer be compared with new ones."""

    def __init__(self) -> None:
        self._dinov2 = cast(dinov2.Dinov2, embedders.picture_embedder("dinov2"))
        self._siglip = siglip.Siglip()

    def find(self, picture: Image.Image, panels: Sequence[Box] = ()) -> list[Figure]:
        return find_figures(picture, panels, self._dinov2.embed_patches)

    def describe(self, figures: Sequence[Figure]) -> list[Appearance]:
        looks = self._siglip.embed_pictures([_on_white(figure.picture) for figure in figures])
        return [appearance(*pair) for pair in zip(figures, looks, strict=True)]


@cache
def figure_encoder() -> FigureEncoder:
    """Raises `BadInput` without the `local` extra. Nothing is loaded until it is used."""
    require("local", "Finding look-alikes", "torch", "transformers")
    return FigureEncoder()


def appearance(figure: Figure, looks: Vectors) -> Appearance:
    vector = np.concatenate([looks, _COARSE_WEIGHT * histogram(figure.picture, _COARSE)])
    fine = histogram(figure.picture, _FINE)
    levels = (fine / max(fine.max(), 1e-12) * 255).round().astype(np.uint8)
    return Appearance(_unit(vector), zlib.compress(levels.tobytes()))


def compare(query: Appearance, candidates: Sequence[Appearance]) -> tuple[Vectors, Vectors]:
    """Each candidate's score among the others, and its cosine under SigLIP2.

    Looks and colours each count by how far a candidate stands out from the rest, so whichever
    tells these candidates apart decides.
    """
    everyone = [query, *candidates]
    looks = _unit(np.stack([one.vector[: -np.prod(_COARSE)] for one in everyone]))
    levels = [np.frombuffer(zlib.decompress(one.colours), np.uint8) for one in everyone]
    colours = _unit(np.stack(levels).astype(np.float32))
    cosines, overlaps = looks[1:] @ looks[0], colours[1:] @ colours[0]
    standing = _standardised(_whitened_cosines(looks[0], looks[1:])) + _standardised(overlaps)
    return standing + _TIE_BREAK * (cosines + 0.3 * overlaps), cosines


def _whitened_cosines(query: Vectors, candidates: Vectors) -> Vectors:
    """Cosines, up to one factor, that discount what the candidates share, such as their style."""
    mean = candidates.mean(axis=0)
    centred = candidates - mean
    gram = centred @ centred.T
    ridge = _SHRINKAGE * np.trace(gram) / len(gram) + 1e-6
    weights = np.linalg.solve(gram + ridge * np.eye(len(gram)), centred)
    lengths = np.sqrt((weights * centred).sum(axis=1).clip(1e-6))
    return np.asarray(weights @ (query - mean) / lengths, np.float32)


def _standardised(values: Vectors) -> Vectors:
    return np.asarray((values - values.mean()) / (values.std() + 1e-3))


def _unit(vectors: Vectors) -> Vectors:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12))


def _on_white(figure: Image.Image) -> Image.Image:
    side = round(1.08 * max(figure.size))
    page = Image.new("RGB", (side, side), "white")
    page.paste(figure, ((side - figure.width) // 2, (side - figure.height) // 2), figure)
    return page
