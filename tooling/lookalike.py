"""Which library pictures appear in a meme, and where."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from PIL import Image

from tooling.boxes import Box
from tooling.panels import find_panels

Nearest = Callable[[Sequence[Image.Image], int], list[list[tuple[str, float]]]]


@dataclass(frozen=True)
class Match:
    id: str
    score: float
    region: str
    box: Box
    claimed: bool


def find_lookalikes(
    picture: Image.Image,
    *,
    nearest: Nearest,
    picture_of: Callable[[str], Image.Image],
    limit: int = 5,
    sure: float | None = None,
) -> list[Match]:
    """Rank library pictures against the whole picture and its panels, claimed ones first."""
    regions = {"whole picture": Box(0, 0, *picture.size)}
    regions |= {f"panel {n}": box for n, box in enumerate(find_panels(picture)[:8], 1)}
    found = nearest([picture.crop(box) for box in regions.values()], limit)
    best: dict[str, Match] = {}
    for (region, box), neighbours in zip(regions.items(), found, strict=True):
        for id, score in neighbours:
            if id not in best or score > best[id].score:
                best[id] = Match(id, score, region, box, sure is not None and score >= sure)
    return sorted(best.values(), key=lambda match: (-match.score, match.id))[:limit]
