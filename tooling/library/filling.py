"""Giving vectors to the pictures, figures and passages that lack them, here or on workers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import chain
from sqlite3 import Connection
from typing import Any, TypeVar

from tooling import embedders
from tooling.embedders.base import PictureEmbedder, Vectors
from tooling.library import likeness, store
from tooling.library.database import Database
from tooling.library.spaces import STORED_TYPE, Space, check_dimensions, dimensions

Item = TypeVar("Item")
Result = TypeVar("Result")

# A kill loses at most one batch a worker. Passages come in many, so that like lengths can meet.
_BATCH = {"pictures": 16, "figures": 16, "passages": 256}


Embedded = Sequence[tuple[Vectors, *tuple[bytes, ...]]]
"""Each item's vector, followed by its details where the table has such a column."""


@dataclass(frozen=True)
class Workers:
    """Where decoding and embedding run: in this process, or on an executor's workers.

    Workers are given bytes and text, never the library, so they can be on other machines.
    """

    executor: Executor | None = None
    count: int = 1

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return list((self.executor.map if self.executor else map)(function, items))


HERE = Workers()


def embed_jpegs(embedder: Callable[[], PictureEmbedder], jpegs: list[bytes]) -> Embedded:
    return list(zip(embedder().embed_pictures([store.decode(jpeg) for jpeg in jpegs])))


def embed_figures(jpegs: list[bytes]) -> Embedded:
    encoder = likeness.figure_encoder()
    figures = [encoder.find(store.decode(jpeg))[0] for jpeg in jpegs]
    return [
        appearance.with_parts(encoder.parts(figure))
        for figure, appearance in zip(figures, encoder.describe(figures), strict=True)
    ]


def embed_texts(texts: list[str]) -> Embedded:
    return list(zip(embedders.sentence_encoder().embed(texts)))


_EMBED: dict[str, Callable[[list[Any]], Embedded]] = {
    "figures": embed_figures,
    "passages": embed_texts,
}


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
    """A job that embeds the items that lack a vector in one space, and stores their vectors."""

    def __init__(
        self, database: Database, space: Space, model: Callable[[], PictureEmbedder] | None = None
    ) -> None:
        self.space = space
        self._database = database
        self._embed: Callable[[list[Any]], Embedded] = (
            partial(embed_jpegs, model) if model else _EMBED[space.items]
        )
        self._last = 0

    def fill(self, workers: Workers = HERE) -> Iterator[int]:
        """Embed the items that earlier calls have not seen, and yield each stored batch's size.

        The model runs outside any lock.
        """
        size = _BATCH[self.space.items]
        while rows := self._missing(size * workers.count):
            with self._database.reading() as db:
                found = (_texts if self.space.items == "passages" else _jpegs)(db, rows)
            inputs = list(found.values())
            shares = [inputs[start : start + size] for start in range(0, len(inputs), size)]
            if shares:
                self._keep(list(found), list(chain(*workers.map(self._embed, shares))))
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

    def _keep(self, rows: list[int], embedded: Embedded) -> None:
        items = self.space.items
        columns, marks = ("vector, details", "?, ?") if items == "figures" else ("vector", "?")
        with self._database.writing() as db:
            check_dimensions(self.space, dimensions(db, self.space), embedded[0][0][None])
            # Selecting skips an item or a space that another writer has removed meanwhile.
            db.executemany(
                f"""INSERT OR IGNORE INTO {items}_vectors (space, item, {columns})
                SELECT spaces.row, {items}.row, {marks} FROM spaces, {items}
                WHERE spaces.row = ? AND {items}.row = ?""",
                [
                    (vector.astype(STORED_TYPE).tobytes(), *details, self.space.row, item)
                    for item, (vector, *details) in zip(rows, embedded, strict=True)
                ],
            )
