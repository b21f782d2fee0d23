"""Finding the library pictures that a meme's figures resemble, and how far to trust each."""

import logging
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from tooling.embedders.base import PictureEmbedder
from tooling.library import likeness, parts, spaces, store
from tooling.library.database import Database
from tooling.library.index import Index
from tooling.library.likeness import Appearance, FigureEncoder
from tooling.library.parts import Contender, Parts
from tooling.library.spaces import Space
from tooling.vision.boxes import Box
from tooling.vision.copies import Match
from tooling.vision.figures import Figure
from tooling.vision.panels import find_panels, name_region
from tracebuilder.runtime.errors import warn_once

log = logging.getLogger(__name__)

CANDIDATES = 100
CLOSE = 0.74
"""The cosine under SigLIP2 from which a figure is worth offering."""

_ROUGHLY_CLOSE = 0.6
_REMEMBERED = 128
"""How many library pictures' parts stay in memory, at about 400 kB each."""


class Lookalike(NamedTuple):
    id: str
    score: float
    """It is over a half for a confident look-alike, and at most a half for a weak lead."""
    region: str
    box: Box
    close: bool
    """Whether it is worth offering. If not, it is only a runner-up."""
    confident: bool = False


class _Candidate(NamedTuple):
    """An entity's best picture for one figure."""

    id: str
    picture_row: int
    appearance: Appearance
    score: float
    cosine: float


def find_lookalikes(
    picture: Image.Image, copies: Sequence[Match], database: Database, index: Index, space: Space
) -> list[Lookalike]:
    """Return each entity's best picture, best first, for every figure that anything is close to.

    A photograph of a person neither gets a look-alike nor is one. `copies` are the library's
    pictures that are already known to be in this one.
    """
    encoder, panels = likeness.figure_encoder(), find_panels(picture)
    figures = encoder.find(picture, panels)
    queries = encoder.describe(figures)
    nearest = index.nearest(space, np.stack([one.vector for one in queries]), CANDIDATES)
    found = []
    for figure, query, near in zip(figures, queries, nearest, strict=True):
        if encoder.are_people([query])[0]:
            continue
        ranked = _ranked(encoder, database, space, query, [row for row, _ in near])
        if not any(one.cosine >= CLOSE for one in ranked):
            continue
        confident = False
        if not any(copy.id == ranked[0].id and _covers(copy.box, figure) for copy in copies):
            ranked, confident = _checked(encoder, database, figure, ranked)
        region = name_region(figure.box, picture.size, panels)
        found += _offered(ranked, region, figure.box, confident=confident)
    return sorted(found, key=lambda one: -one.score)


def rough_lookalikes(
    picture: Image.Image, matches: Sequence[Match], database: Database, embedder: PictureEmbedder
) -> list[Lookalike]:
    """Return weak leads by the vectors for copies, for a library whose figures cannot be used."""
    if embedder.sure is None:
        return []  # Nothing is known of what this embedder's cosines mean.
    with database.reading() as db:
        stored = spaces.picture_vectors(db, [one.id for one in matches])
    matches = [one for one in matches if one.id in stored]
    if not any(one.score >= _ROUGHLY_CLOSE for one in matches):
        return []
    boxes = list({one.box for one in matches})
    regions = embedder.embed_pictures([picture.crop(box) for box in boxes])
    person_at = dict(zip(boxes, embedder.are_people(regions), strict=True))
    portraits = embedder.are_people(np.stack([stored[one.id] for one in matches]))
    found = [
        Lookalike(one.id, one.score / 2, one.region, one.box, one.score >= _ROUGHLY_CLOSE)
        for one, portrait in zip(matches, portraits, strict=True)
        if not portrait and not person_at[one.box]
    ]
    return found if any(one.close for one in found) else []


def _ranked(
    encoder: FigureEncoder, database: Database, space: Space, query: Appearance, rows: list[int]
) -> list[_Candidate]:
    """Return each entity's best picture among the rows, best first, without any of people."""
    with database.reading() as db:
        stored = db.execute(
            """SELECT entries.id, entity, item, vector, details FROM json_each(?)
            CROSS JOIN figures_vectors ON item = value AND space = ?
            JOIN pictures ON pictures.row = item JOIN entries ON entries.row = entry""",
            [store.as_json(rows), space.row],
        ).fetchall()
    if not stored:
        return []
    appearances = [Appearance(spaces.decode(vector), details) for *_, vector, details in stored]
    scores, cosines = likeness.compare(query, appearances)
    people = encoder.are_people(appearances)
    if people[scores.argmax()]:
        return []  # What most resembles a photograph of a person is probably one too.
    best: dict[tuple[str | None, ...], _Candidate] = {}
    for place in np.argsort(-scores, kind="stable"):
        id, entity, row = stored[place][:3]
        if not people[place]:
            candidate = _Candidate(
                id, row, appearances[place], float(scores[place]), float(cosines[place])
            )
            best.setdefault((entity,) if entity else (None, id), candidate)
    return list(best.values())


def _covers(box: Box, figure: Figure) -> bool:
    return box.shared(figure.box) >= 0.7 * figure.box.area


def _checked(
    encoder: FigureEncoder, database: Database, figure: Figure, ranked: list[_Candidate]
) -> tuple[list[_Candidate], bool]:
    """Return the candidates ranked again by their parts, and whether the first is confident."""
    top, rest = ranked[: parts.CHECKED], ranked[parts.CHECKED :]
    query = encoder.parts(figure)
    contenders = []
    for one in top:
        if not (known := one.appearance.parts or _parts_from_picture(encoder, database, one)):
            return ranked, False  # Its entry was removed during the search.
        agreement = parts.agreement(query, known)
        score = one.score + parts.WEIGHT * agreement.shape_and_colour
        contenders.append(Contender(score, one.cosine, agreement))
    # The rest gain as much as the least of these, and so stay behind them.
    least = parts.WEIGHT * min(one.agreement.shape_and_colour for one in contenders)
    rescored = [one._replace(score=new.score) for one, new in zip(top, contenders, strict=True)]
    rescored += [one._replace(score=one.score + least) for one in rest]
    best, *rivals = sorted(contenders, key=lambda one: -one.score)
    return sorted(rescored, key=lambda one: -one.score), parts.is_confident(best, rivals)


def _parts_from_picture(
    encoder: FigureEncoder, database: Database, one: _Candidate
) -> Parts | None:
    """Return the parts of a figure that was stored without them."""
    warn_once(
        log, f"For faster searches, run: memeagent library reembed --library {database.folder}"
    )
    with database.reading() as db:
        found = db.execute("SELECT jpeg FROM pictures WHERE row = ?", [one.picture_row]).fetchone()
    return _parts_in(encoder, found[0]) if found else None


@lru_cache(_REMEMBERED)
def _parts_in(encoder: FigureEncoder, jpeg: bytes) -> Parts:
    return encoder.parts(encoder.find(store.decode(jpeg))[0])


def _offered(
    ranked: list[_Candidate], region: str, box: Box, *, confident: bool
) -> list[Lookalike]:
    """Return one figure's look-alikes. Each scores half of its share of a softmax."""
    weights = np.exp([one.score - ranked[0].score for one in ranked])
    first, *others = (
        Lookalike(one.id, float(share) / 2, region, box, close=one.cosine >= CLOSE)
        for one, share in zip(ranked, weights / weights.sum(), strict=True)
    )
    score = first.score + 0.5 if confident else first.score
    return [first._replace(score=score, close=True, confident=confident), *others]
