"""Searching a library's text by keywords and, where its vectors allow, by meaning."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from sqlite3 import Connection

from tooling import embedders
from tooling.embedders.base import Vectors
from tooling.hits import Hit
from tooling.library import excerpts, spaces
from tooling.library.database import Database
from tooling.library.index import Index
from tooling.library.spaces import Space
from tooling.library.text_search import CANDIDATES, Meaning, search_passages
from tracebuilder.runtime.errors import ModelUnavailable, SetupError


class Passages:
    """A library's passages. `notice` is told why they are searched by keywords alone."""

    def __init__(self, database: Database, notice: Callable[[str], None]) -> None:
        self.index = Index(database, "passages")
        self._database, self._notice = database, notice
        self._keywords_only = False

    def search(self, words: str, limit: int, *, pictured: bool = False) -> list[Hit]:
        if not words.strip() or limit < 1:
            return []
        # Most of the nearest passages may belong to entries without a picture.
        count = max(CANDIDATES, 4 * limit) * (10 if pictured else 1)
        with self._reading(words, count) as (db, meaning):
            return search_passages(db, words, meaning, limit, pictured=pictured)

    def excerpt(self, id: str, words: str, limit: int) -> str:
        with self._reading(words, 1) as (db, meaning):
            return excerpts.excerpt(db, id, words, meaning, limit)

    @contextmanager
    def _reading(self, words: str, count: int) -> Iterator[tuple[Connection, Meaning | None]]:
        """Open one transaction for a whole search. The words are embedded before it begins."""
        embedded = self._embedded(words) if words.strip() else None
        with self._database.reading() as db:
            if not embedded:
                yield db, None
                return
            space, vector = embedded
            (near,) = self.index.nearest(space, vector[None], count)
            knows_script = embedders.sentence_encoder().knows_script
            yield db, Meaning(space, vector, [row for row, _ in near], knows_script)

    def _embedded(self, words: str) -> tuple[Space, Vectors] | None:
        with self._database.reading() as db:
            space = spaces.find_space(db, "passages")
            if self._keywords_only or space is None or not spaces.dimensions(db, space):
                return None
        try:
            encoder = embedders.sentence_encoder()
            check_encoder(space, encoder.name)
            return space, encoder.embed_query(words)
        except (SetupError, ModelUnavailable) as error:
            # A download that failed is not tried again for every query.
            self._keywords_only = isinstance(error, ModelUnavailable)
            self._notice(f"The library's text is searched by keywords alone. {error}")
            return None


def check_encoder(space: Space, name: str) -> None:
    if space.embedder != name:
        raise SetupError(
            f"Its text was embedded with {space.embedder}, and this memeagent uses {name}. "
            "Run: memeagent library reembed"
        )
