"""Comparing figures part by part, and deciding whether the best candidate is the same character.

One vector for a whole figure finds characters of the same species and colours. The same character
also has each of the query's parts, in the same colour, and has them more exactly than its rivals.
"""

import zlib
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tooling.embedders.base import Vectors

CHECKED = 4
"""How many of a figure's best entities are compared with it part by part."""
WEIGHT = 40
"""What the agreement of parts counts for, beside the score of the whole figure."""

_STEPS = 64
"""A stored shape's numbers are multiples of one over this."""
_LIGHTNESS = 0.5
"""Lightness counts for less than hue, because shading changes it."""
_COLOUR_DISTANCE = 50
"""The distance in Lab over which the agreement of two parts falls by a factor of e."""

_RIVAL_COSINE = 0.7
"""A candidate with a lower cosine is another kind of picture, so beating it proves nothing."""
_AGREEMENT_WITHOUT_RIVAL = 0.66
_MOST_SHAPE_LEAD = 0.09
"""A greater lead in shape only shows that the rivals are of other species."""
_LEAST_EVIDENCE = 8.2


class Parts(NamedTuple):
    """The patches that a figure covers, with one row for each."""

    shapes: Vectors
    """Unit vectors."""
    colours: Vectors
    """Mean colours in Lab."""

    def packed(self) -> bytes:
        """Return the parts in about 300 bytes each. Rounding moves a cosine by about 0.005."""
        rows = np.hstack([self.colours, self.shapes * _STEPS]).round().clip(-127, 127)
        squeeze = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
        content = len(rows).to_bytes(2) + rows.astype(np.int8).tobytes()
        return squeeze.compress(content) + squeeze.flush()

    @classmethod
    def unpacked(cls, packed: bytes) -> Self:
        content = zlib.decompress(packed)
        rows = np.frombuffer(content, np.int8, offset=2).reshape(int.from_bytes(content[:2]), -1)
        return cls(np.divide(rows[:, 3:], _STEPS, dtype=np.float32), rows[:, :3].astype(np.float32))


class Agreement(NamedTuple):
    """The mean likeness of the query's parts to the most similar part of one candidate."""

    shape: float
    shape_and_colour: float


class Contender(NamedTuple):
    """A candidate that has been compared with the query both whole and part by part."""

    score: float
    """The whole figure's score, plus the weighted agreement of the parts."""
    cosine: float
    agreement: Agreement


def parts_of(square: Image.Image, patches: Vectors) -> Parts:
    """Return the parts of the figure in an RGBA picture, given that picture's grid of patches."""
    import cv2

    def per_patch(values: NDArray[np.floating]) -> Vectors:
        means = cv2.resize(values, patches.shape[:2], interpolation=cv2.INTER_AREA)
        return np.asarray(means.reshape(len(patches) ** 2, -1), np.float32)

    pixels = np.asarray(square, np.float32) / 255
    alpha = pixels[..., 3:]
    cover = per_patch(alpha)
    lab = per_patch(cv2.cvtColor(pixels[..., :3], cv2.COLOR_RGB2LAB) * alpha) / (cover + 1e-6)
    lab[:, 0] *= _LIGHTNESS
    # A thin figure may cover half of no patch.
    inside = cover[:, 0] >= min(0.5, 0.9 * cover.max())
    return Parts(patches.reshape(len(cover), -1)[inside], lab[inside])


def agreement(query: Parts, candidate: Parts) -> Agreement:
    """Return how well the candidate accounts for the query.

    The candidate may have further parts, since a meme often shows only a character's head.
    """
    cosines = query.shapes @ candidate.shapes.T
    distances = np.linalg.norm(query.colours[:, None] - candidate.colours, axis=2)
    both = cosines * np.exp(-distances / _COLOUR_DISTANCE)
    return Agreement(float(cosines.max(axis=1).mean()), float(both.max(axis=1).mean()))


def is_confident(best: Contender, rivals: Sequence[Contender]) -> bool:
    """Return whether the best candidate is very likely the query's character.

    The rivals show what a wrong character scores. When the library lacks the character, the best
    candidate is just one more of them: its lead is small and its parts agree poorly. The weights
    are those of a logistic regression, on libraries with and without each query's character.
    """
    if all(rival.cosine < _RIVAL_COSINE for rival in rivals):
        return best.agreement.shape_and_colour >= _AGREEMENT_WITHOUT_RIVAL
    shape_lead = best.agreement.shape - max(rival.agreement.shape for rival in rivals)
    score_lead = best.score - max(rival.score for rival in rivals)
    evidence = (
        9.3 * best.agreement.shape_and_colour
        + 24 * min(shape_lead, _MOST_SHAPE_LEAD)
        + 0.35 * score_lead
    )
    return evidence >= _LEAST_EVIDENCE
