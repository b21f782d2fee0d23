"""How alike two figures look, and which library pictures a meme's figures resemble."""

import zlib
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple, cast

import numpy as np
from PIL import Image

from tooling import embedders
from tooling.embedders import dinov2, siglip
from tooling.embedders.base import Vectors, unit
from tooling.hub import require
from tooling.library import likeness, store
from tooling.library.database import Database
from tooling.library.index import Index
from tooling.library.spaces import STORED_TYPE, Space
from tooling.vision.boxes import Box
from tooling.vision.figures import Figure, find_figures
from tooling.vision.panels import find_panels, name_region

CANDIDATES = 100
CLOSE = 0.74
"""The cosine under SigLIP2 from which a figure is worth offering."""

_COARSE, _FINE = (8, 10, 10), (24, 32, 32)
_COARSE_WEIGHT = 0.5
_SHRINKAGE = 3
_TIE_BREAK = 5

# The part of OpenCV's 8-bit Lab space in which nearly all colours lie.
_LOW, _HIGH = np.array([0, 53, 43]), np.array([256, 213, 213])
_BLUR = 0.5
_EDGE = 10

_SHARPNESS = 1.5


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
    """Raises `SetupError` without the `local` extra. Nothing is loaded until it is used."""
    require("local", "Finding look-alikes", "torch", "transformers")
    return FigureEncoder()


def appearance(figure: Figure, looks: Vectors) -> Appearance:
    vector = np.concatenate([looks, _COARSE_WEIGHT * histogram(figure.picture, _COARSE)])
    fine = histogram(figure.picture, _FINE)
    levels = (fine / max(fine.max(), 1e-12) * 255).round().astype(np.uint8)
    return Appearance(unit(vector), zlib.compress(levels.tobytes()))


def compare(query: Appearance, candidates: Sequence[Appearance]) -> tuple[Vectors, Vectors]:
    """Each candidate's score among the others, and its cosine under SigLIP2.

    Looks and colours each count by how far a candidate stands out from the rest, so whichever
    tells these candidates apart decides.
    """
    everyone = [query, *candidates]
    looks = unit(np.stack([one.vector[: -np.prod(_COARSE)] for one in everyone]))
    levels = [np.frombuffer(zlib.decompress(one.colours), np.uint8) for one in everyone]
    colours = unit(np.stack(levels).astype(np.float32))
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


def _on_white(figure: Image.Image) -> Image.Image:
    side = round(1.08 * max(figure.size))
    page = Image.new("RGB", (side, side), "white")
    page.paste(figure, ((side - figure.width) // 2, (side - figure.height) // 2), figure)
    return page


def histogram(figure: Image.Image, bins: tuple[int, int, int]) -> Vectors:
    """Of an RGBA picture, with so many bins along lightness, green to red, and blue to yellow."""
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


class Lookalike(NamedTuple):
    id: str
    score: float
    """Its entity's share of the likeness among all the candidates for one figure."""
    region: str
    box: Box
    close: bool


def find_lookalikes(
    picture: Image.Image, database: Database, index: Index, space: Space
) -> list[Lookalike]:
    """Each entity's best picture, best first, for every figure that anything is close to."""
    encoder, panels = likeness.figure_encoder(), find_panels(picture)
    figures = encoder.find(picture, panels)
    queries = encoder.describe(figures)
    nearest = index.nearest(space, np.stack([one.vector for one in queries]), CANDIDATES)
    found = []
    for figure, query, near in zip(figures, queries, nearest, strict=True):
        region = name_region(figure.box, picture.size, panels)
        ranked = list(_ranked(database, space, query, [row for row, _ in near]))
        if any(close for _, _, close in ranked):
            total = sum(weight for _, weight, _ in ranked)
            found += [
                Lookalike(id, w / total, region, figure.box, close or id == ranked[0][0])
                for id, w, close in ranked
            ]
    return sorted(found, key=lambda one: -one.score)


def _ranked(
    database: Database, space: Space, query: Appearance, rows: list[int]
) -> Iterator[tuple[str, float, bool]]:
    """For each entity: the id of its best picture, its weight, and whether that is close."""
    with database.reading() as db:
        stored = db.execute(
            """SELECT entries.id, entity, vector, details FROM json_each(?)
            CROSS JOIN figures_vectors ON item = value AND space = ?
            JOIN pictures ON pictures.row = item JOIN entries ON entries.row = entry""",
            [store.as_json(rows), space.row],
        ).fetchall()
    if not stored:
        return
    candidates = [
        Appearance(np.frombuffer(vector, STORED_TYPE).astype(np.float32), details)
        for _, _, vector, details in stored
    ]
    scores, cosines = likeness.compare(query, candidates)
    seen = set()
    for place in np.argsort(-scores, kind="stable"):
        id, entity = stored[place][:2]
        if entity is None or entity not in seen:
            seen.add(entity)
            weight = float(np.exp(_SHARPNESS * (scores[place] - scores.max())))
            yield id, weight, bool(cosines[place] >= CLOSE)
