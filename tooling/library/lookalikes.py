"""The library's pictures that look like the figures in a meme."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from tooling import likeness
from tooling.boxes import Box
from tooling.library import store
from tooling.library.database import Database
from tooling.library.index import Index
from tooling.library.spaces import STORED_TYPE, Space
from tooling.likeness import CANDIDATES, CLOSE, Appearance
from tooling.panels import find_panels, name_region

_SHARPNESS = 1.5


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
