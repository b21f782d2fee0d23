"""Ranking passages by their keywords and their meaning together, and knowing when none fits."""

import math
from collections.abc import Iterable, Mapping
from sqlite3 import Connection

from tooling.hits import Hit
from tooling.library import store
from tooling.library.terms import terms

CANDIDATES = 50


def search_passages(
    db: Connection, words: str, cosines: Mapping[int, float], limit: int, *, pictured: bool = False
) -> list[Hit]:
    query = " OR ".join(f'"{term}"' for term in dict.fromkeys(terms(words)))
    found = (
        dict(
            db.execute(
                "SELECT rowid, -bm25(keywords, 2, 1) FROM keywords WHERE keywords MATCH ? ORDER BY 2 DESC LIMIT 50",
                [query],
            )
        )
        if query
        else {}
    )
    top = max(found.values(), default=1)
    scores = {row: found.get(row, 0) / top + cosines.get(row, 0) for row in {*found, *cosines}}
    hits: dict[str, Hit] = {}
    for one in sorted(store.passages_at(db, scores), key=lambda one: -scores[one.row]):
        hits.setdefault(
            one.id,
            Hit(
                id=one.id,
                title=one.title,
                text=one.text or store.opening(db, one.id),
                url=one.url,
                score=scores[one.row],
            ),
        )
    return list(hits.values())[:limit]
