"""Nearest-neighbour search over a space. The index lives in memory and is built from SQLite."""

import sys
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tooling.embedders import Vectors
from tooling.errors import installed
from tooling.library.database import Database
from tooling.library.spaces import STORED_TYPE, Space, check_dimensions, dimensions

_ROWS_AT_ONCE = 10_000


class Index:
    """Follows the library: it is built on first use, and again after any change."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._built_for: tuple[Space, str] | None = None
        self._items: list[int] = []
        self._search: Any = None

    def nearest(self, space: Space, queries: Vectors, k: int) -> list[list[tuple[int, float]]]:
        """For each query, the rows of the `k` nearest items with their cosines, best first."""
        with self._lock:
            if self._built_for != (space, self._database.revision):
                self._build(space)
            if not self._items or not len(queries) or k < 1:
                return [[] for _ in queries]
            check_dimensions(space, self._search.d, queries)
            cosines, places = self._search.search(queries, min(k, len(self._items)))
            return [
                [(self._items[place], float(cosine)) for place, cosine in zip(*pair, strict=True)]
                for pair in zip(places, cosines, strict=True)
            ]

    def _build(self, space: Space) -> None:
        self._built_for, self._items = None, []
        with self._database.reading() as db:
            if size := dimensions(db, space):
                self._search = _flat_index(size)
                query = f"SELECT item, vector FROM {space.items}_vectors WHERE space = ?"
                found = db.execute(query, [space.row])
                while rows := found.fetchmany(_ROWS_AT_ONCE):
                    vectors = np.frombuffer(b"".join(row[1] for row in rows), dtype=STORED_TYPE)
                    self._search.add(vectors.reshape(-1, size).astype(np.float32))
                    self._items += [row[0] for row in rows]
            self._built_for = (space, self._database.revision)


def _flat_index(size: int) -> Any:
    # On macOS, FAISS and torch each bring an OpenMP runtime, and the two can crash the process.
    if sys.platform == "darwin" and installed("torch"):
        return NumpyIndex(size)
    import faiss

    index = faiss.IndexFlatIP(size)
    return faiss.index_cpu_to_all_gpus(index, ngpu=1) if faiss.get_num_gpus() else index


class NumpyIndex:
    """The part of `faiss.IndexFlatIP` that is used here."""

    def __init__(self, size: int) -> None:
        self.d = size
        self._parts: list[Vectors] = []

    def add(self, vectors: Vectors) -> None:
        self._parts.append(vectors)

    def search(self, queries: Vectors, k: int) -> tuple[Vectors, NDArray[np.intp]]:
        cosines = np.concatenate([queries @ part.T for part in self._parts], axis=1)
        places = np.argsort(-cosines, axis=1, kind="stable")[:, :k]
        return np.take_along_axis(cosines, places, axis=1), places
