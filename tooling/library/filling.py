"""Giving vectors to the pictures and passages that lack them."""

from collections.abc import Callable, Iterator
from functools import partial
from sqlite3 import Connection
from typing import Any

import numpy as np

from tooling import embedders
from tooling.embedders import PictureEmbedder, Vectors
from tooling.library import store
from tooling.library.database import Database
from tooling.library.spaces import STORED_TYPE, Space, check_dimensions, dimensions
from tooling.library.workers import HERE, Workers

# A kill loses at most one batch a worker. Passages come in many, so that like lengths can meet.
_BATCH = {"pictures": 16, "passages": 256}


def embed_jpegs(embedder: Callable[[], PictureEmbedder], jpegs: list[bytes]) -> Vectors:
    return embedder().embed_pictures([store.decode(jpeg) for jpeg in jpegs])


def embed_texts(texts: list[str]) -> Vectors:
    return embedders.sentence_encoder().embed(texts)


def _jpegs(db: Connection, rows: list[int]) -> dict[int, bytes]:
    query = "SELECT row, jpeg FROM pictures WHERE row IN (SELECT value FROM json_each(?))"
    return dict(db.execute(query, [store.as_json(rows)]))


def _texts(db: Connection, rows: list[int]) -> dict[int, str]:
    # A passage often says only "he" or "it", so the title goes with it.
    return {
        one.row: f"{one.title}: {one.text or ', '.join(one.aliases)}".removesuffix(": ")
        for one in store.passages_at(db, rows)
    }


class Filler:
    """Gives a vector to each item that lacks one in a space. It looks at no item twice."""

    def __init__(
        self, database: Database, space: Space, embed: Callable[[list[Any]], Vectors]
    ) -> None:
        self.space = space
        self._database = database
        self._embed = embed
        self._last = 0

    @classmethod
    def of_pictures(
        cls, database: Database, space: Space, embedder: Callable[[], PictureEmbedder]
    ) -> "Filler":
        return cls(database, space, partial(embed_jpegs, embedder))

    @classmethod
    def of_passages(cls, database: Database, space: Space) -> "Filler":
        return cls(database, space, embed_texts)

    def fill(self, workers: Workers = HERE) -> Iterator[int]:
        """Yields the size of each batch once it is stored. The model runs outside any lock."""
        size = _BATCH[self.space.items]
        while rows := self._missing(size * workers.count):
            with self._database.reading() as db:
                found = (_jpegs if self.space.items == "pictures" else _texts)(db, rows)
            inputs = list(found.values())
            shares = [inputs[start : start + size] for start in range(0, len(inputs), size)]
            if shares:
                self._keep(list(found), np.concatenate(workers.map(self._embed, shares)))
            self._last = rows[-1]
            yield len(found)

    def _missing(self, limit: int) -> list[int]:
        items = self.space.items
        with self._database.reading() as db:
            found = db.execute(
                f"""SELECT row FROM {items} WHERE row > ? AND NOT EXISTS
                (SELECT 1 FROM {items}_vectors WHERE item = {items}.row AND space = ?)
                ORDER BY row LIMIT ?""",
                [self._last, self.space.row, limit],
            ).fetchall()
            if not found:
                self._last = db.execute(f"SELECT ifnull(max(row), 0) FROM {items}").fetchone()[0]
        return [row for (row,) in found]

    def _keep(self, rows: list[int], vectors: Vectors) -> None:
        items = self.space.items
        with self._database.writing() as db:
            check_dimensions(self.space, dimensions(db, self.space), vectors)
            # Selecting skips an item or a space that another writer has removed meanwhile.
            db.executemany(
                f"""INSERT OR IGNORE INTO {items}_vectors (space, item, vector)
                SELECT spaces.row, {items}.row, ? FROM spaces, {items}
                WHERE spaces.row = ? AND {items}.row = ?""",
                [
                    (vector.tobytes(), self.space.row, item)
                    for item, vector in zip(rows, vectors.astype(STORED_TYPE), strict=True)
                ],
            )
