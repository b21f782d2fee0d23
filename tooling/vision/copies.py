"""Which library pictures appear in a meme, and where.

Vectors of the meme and its panels suggest candidates. Overlaying each one decides.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from PIL import Image

from tooling.vision.alignment import Canvas, Overlay, same_colours
from tooling.vision.boxes import Box
from tooling.vision.panels import Layout, find_layout, name_region

Nearest = Callable[[Sequence[Image.Image], int], list[list[tuple[str, float]]]]
"""For each picture, the ids of the `k` nearest library pictures with their cosines, best first."""

_MAX_REGIONS = 10
_CANDIDATES = 40
_PATIENCE = 5
"""Overlaying stops after this many of each view's nearest pictures in a row are no copy."""
_MIN_DETAIL = 0.3
# A first choice of the embedder needs less: it is often the next frame of the same film.
_FAVOURITE_COSINE = 0.5
_FAVOURITE_CORE = 0.1
# That trust holds only while the crowd is well behind. Pictures in one style are all near.
_CROWD = 10
_LEAD = 0.15
_SURE_COLOUR = 0.7


class Match(NamedTuple):
    """A library picture that may appear in a meme, and where."""

    id: str
    score: float
    """The cosine, raised towards 1 by how well a confirmed overlay agrees."""
    region: str
    """The name of the matching part, such as `whole picture`, `panel 2` or `top left`."""
    box: Box
    claimed: bool
    """Whether this really is the library's picture. If not, it is only the next most similar."""


class _Candidate(NamedTuple):
    id: str
    cosine: float
    box: Box
    rank: int
    """The picture's best place among the neighbours of any region, counted from 0."""
    lead: float
    """How far its cosine is above that of the region's tenth neighbour."""

    @property
    def favourite(self) -> bool:
        return self.rank == 0 and self.cosine >= _FAVOURITE_COSINE and self.lead >= _LEAD


def find_copies(
    picture: Image.Image,
    *,
    nearest: Nearest,
    picture_of: Callable[[str], Image.Image],
    limit: int = 5,
    sure: float | None = None,
) -> list[Match]:
    """Rank library pictures against the whole picture and its parts, claimed ones first.

    A match is claimed when its overlay agrees with the picture, or else when its cosine reaches
    `sure`, stands out, and its colours lie in the same places.
    """
    layout = find_layout(picture)
    candidates = _candidates(picture, layout, nearest, max(limit, _CANDIDATES))
    canvas = Canvas(picture)
    matches, hopeless_from = [], _PATIENCE
    for candidate in candidates:
        id, score, box, rank, lead = candidate
        claimed = sure is not None and score >= sure and lead >= _LEAD
        claimed = claimed and same_colours(picture_of(id), picture.crop(box)) >= _SURE_COLOUR
        if rank < hopeless_from and (laid := _confirm(candidate, picture_of(id), canvas)):
            hopeless_from = rank + 1 + _PATIENCE
            # A grey or tinted copy is claimed too, but the one in the same colours ranks first.
            score += (1 - score) * (laid.detail + laid.colour) / 2
            claimed, box = True, laid.box
        matches.append(
            Match(id, score, name_region(box, picture.size, layout.panels), box, claimed)
        )
    return sorted(matches, key=lambda match: (not match.claimed, -match.score, match.id))[:limit]


def _confirm(candidate: _Candidate, known: Image.Image, canvas: Canvas) -> Overlay | None:
    for laid in canvas.overlays(known):
        if laid.recoloured:
            continue
        if laid.detail >= _MIN_DETAIL or (candidate.favourite and laid.core >= _FAVOURITE_CORE):
            return laid
    return None


def _candidates(
    picture: Image.Image, layout: Layout, nearest: Nearest, count: int
) -> list[_Candidate]:
    """Return the library pictures that are near any region, each with its best cosine and region.

    They are sorted by rank, so the nearest picture of every region comes before any second nearest.
    """
    regions = _regions(picture.size, layout)
    views = [picture.crop(box) for box in regions]
    if layout.panels:
        views.append(_emptied(picture, layout.panels))
    best: dict[str, tuple[float, Box, float]] = {}
    ranks: dict[str, int] = {}
    for index, neighbours in enumerate(nearest(views, count)):
        crowd = neighbours[_CROWD - 1][1] if len(neighbours) >= _CROWD else 0.0
        for rank, (id, cosine) in enumerate(neighbours):
            ranks[id] = min(rank, ranks.get(id, rank))
            # All empty frames look alike, so that view may only suggest.
            cosine, box = (cosine, regions[index]) if index < len(regions) else (0.0, regions[0])
            seen = cosine, box, cosine - crowd
            best[id] = max(seen, best.get(id, seen), key=lambda one: one[0])
    found = [
        _Candidate(id, cosine, box, ranks[id], lead) for id, (cosine, box, lead) in best.items()
    ]
    return sorted(found, key=lambda one: (one.rank, -one.cosine, one.id))[:count]


def _emptied(picture: Image.Image, panels: list[Box]) -> Image.Image:
    """The picture with its panels blank, since some templates are only a frame to fill."""
    frame = picture.convert("RGB")
    for panel in panels:
        frame.paste("white", panel)
    return frame


def _regions(size: tuple[int, int], layout: Layout) -> list[Box]:
    """The parts worth embedding: the largest first, and none much like an earlier one."""
    regions = [Box(0, 0, *size)]
    for box in sorted([*layout.panels, *layout.groups], key=lambda box: -box.area):
        if all(box.shared(other) < 0.85 * other.area for other in regions):
            regions.append(box)
    return regions[:_MAX_REGIONS]
