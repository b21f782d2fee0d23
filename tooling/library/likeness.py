"""What is kept of a figure's looks, and how alike two figures look."""

import math
import zlib
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tooling import embedders
from tooling.embedders import dinov2, people, siglip
from tooling.embedders.base import NEEDS, Vectors, unit
from tooling.hub import require
from tooling.library.parts import Parts, parts_of
from tooling.vision.boxes import Box
from tooling.vision.figures import Figure, find_figures
from tooling.vision.panels import find_panels

_COARSE, _FINE = (8, 10, 10), (24, 32, 32)
_COARSE_WEIGHT = 0.5
_SHRINKAGE = 3
_TIE_BREAK = 5

# The part of OpenCV's 8-bit Lab space in which nearly all colours lie.
_LOW, _HIGH = np.array([0, 53, 43]), np.array([256, 213, 213])
_BLUR = 0.5
_EDGE = 10


class Appearance(NamedTuple):
    """What a library keeps of a figure."""

    vector: Vectors
    """SigLIP2's vector and then a coarse colour histogram, for finding candidates."""
    details: bytes
    """A fine histogram, compressed, for ranking them. The figure's packed parts may follow it."""

    @property
    def parts(self) -> Parts | None:
        (colours := zlib.decompressobj()).decompress(self.details)
        return Parts.unpacked(colours.unused_data) if colours.unused_data else None

    def with_parts(self, parts: Parts) -> Self:
        return self._replace(details=self.details + parts.packed())

    @property
    def looks(self) -> Vectors:
        """SigLIP2's vector alone, at unit length."""
        return unit(self.vector[: -math.prod(_COARSE)])


class FigureEncoder:
    """The local models that find a picture's figures and describe them."""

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

    def parts(self, figure: Figure) -> Parts:
        (patches,) = self._siglip.embed_patches([_on_white(figure.picture)])
        return parts_of(_centred(figure.picture), patches)

    def are_people(self, appearances: Sequence[Appearance]) -> NDArray[np.bool_]:
        """Return, for each figure, whether it is a photograph of a person."""
        return people.are_people(np.stack([one.looks for one in appearances]), "siglip")

    def shows_person(self, picture: Image.Image) -> bool:
        """Return whether the picture as a whole, or any figure in it, is a person's photograph."""
        if self._dinov2.are_people(self._dinov2.embed_pictures([picture]))[0]:
            return True
        return bool(self.are_people(self.describe(self.find(picture, find_panels(picture)))).any())


@cache
def figure_encoder() -> FigureEncoder:
    """Return the process's one encoder, which loads nothing until it is used.

    Raises:
        SetupError: The `local` extra is not installed.
    """
    require("local", "Finding look-alikes", *NEEDS)
    return FigureEncoder()


def appearance(figure: Figure, looks: Vectors) -> Appearance:
    vector = np.concatenate([looks, _COARSE_WEIGHT * histogram(figure.picture, _COARSE)])
    fine = histogram(figure.picture, _FINE)
    levels = (fine / max(fine.max(), 1e-12) * 255).round().astype(np.uint8)
    return Appearance(unit(vector), zlib.compress(levels.tobytes()))


def compare(query: Appearance, candidates: Sequence[Appearance]) -> tuple[Vectors, Vectors]:
    """Return each candidate's score among the others, and its cosine under SigLIP2.

    Looks and colours each count by how far a candidate stands out from the rest, so whichever
    tells these candidates apart decides.
    """
    everyone = [query, *candidates]
    looks = np.stack([one.looks for one in everyone])
    levels = [np.frombuffer(zlib.decompress(one.details), np.uint8) for one in everyone]
    colours = np.stack(levels, dtype=np.float32)
    lengths = np.sqrt(np.vecdot(colours, colours)).clip(1e-12)
    cosines, overlaps = looks[1:] @ looks[0], (colours @ colours[0] / lengths)[1:] / lengths[0]
    standing = _standardised(_whitened_cosines(looks[0], looks[1:])) + _standardised(overlaps)
    return standing + _TIE_BREAK * (cosines + 0.3 * overlaps), cosines


def _whitened_cosines(query: Vectors, candidates: Vectors) -> Vectors:
    """Return cosines, up to one factor, that discount the style that the candidates share."""
    mean = candidates.mean(axis=0)
    centred = candidates - mean
    gram = centred @ centred.T
    ridge = _SHRINKAGE * np.trace(gram) / len(gram) + 1e-6
    weights = np.linalg.solve(gram + ridge * np.eye(len(gram)), centred)
    lengths = np.sqrt((weights * centred).sum(axis=1).clip(1e-6))
    return np.asarray(weights @ (query - mean) / lengths, np.float32)


def _standardised(values: Vectors) -> Vectors:
    return np.asarray((values - values.mean()) / (values.std() + 1e-3))


def _centred(figure: Image.Image) -> Image.Image:
    """Return the figure in the middle of a transparent square, with a small margin."""
    side = round(1.08 * max(figure.size))
    square = Image.new("RGBA", (side, side))
    square.paste(figure, ((side - figure.width) // 2, (side - figure.height) // 2))
    return square


def _on_white(figure: Image.Image) -> Image.Image:
    square = _centred(figure)
    page = Image.new("RGB", square.size, "white")
    page.paste(square, mask=square)
    return page


def histogram(figure: Image.Image, bins: tuple[int, int, int]) -> Vectors:
    """Return an RGBA picture's colour histogram, as a unit vector.

    `bins` are the numbers of bins along lightness, green to red, and blue to yellow.
    """
    import cv2

    colours = np.asarray(figure.convert("RGB"))
    steps = cv2.morphologyEx(colours, cv2.MORPH_GRADIENT, np.ones((3, 3))).max(axis=2)
    # Edges blend their two sides, and compression stains them.
    weights = np.asarray(figure.getchannel("A")) / (1 + (steps / _EDGE) ** 2)
    lab = cv2.cvtColor(colours, cv2.COLOR_RGB2LAB).reshape(-1, 3)
    places = ((lab - _LOW) / (_HIGH - _LOW) * bins).astype(int).clip(0, np.subtract(bins, 1))
    flat = np.ravel_multi_index(tuple(places.T), bins)
    counts = np.bincount(flat, weights.ravel(), np.prod(bins)).reshape(bins)
    for size in bins:
        blur = np.exp(-0.5 * (np.subtract.outer(range(size), range(size)) / _BLUR) ** 2)
        counts = np.tensordot(counts, blur, (0, 0))
    # Which colours a figure has outlasts a change of pose better than how much of each.
    return unit(counts.ravel() ** 0.3).astype(np.float32)
