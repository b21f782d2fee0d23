"""Nearest-neighbour search over a space: exact while it is small, clustered once it is large.

Vectors that the clusters lack are searched exactly, in memory. Whatever either part proposes is
scored from SQLite, so a removed entry is never found and every cosine is exact.
"""

import logging
import sys
import threading
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from tooling.embedders.base import Vectors
from tooling.hub import installed
from tooling.library import clusters, spaces
from tooling.library.clusters import Clusters
from tooling.library.database import Database
from tooling.library.spaces import Items, Space
from tracebuilder.runtime.errors import SetupError, warn_once

log = logging.getLogger(__name__)

CLUSTERED_FROM = 50_000
MOST_UNCLUSTERED = 5_000
_GROWTH_BEFORE_TRAINING = 3
_LEAST_ALIVE = 0.75


class Index:
    """The nearest-neighbour index of one kind of item.

    It keeps up with the library by reading only the vectors added since the last search.
    """

    def __init__(self, database: Database, items: Items) -> None:
        self._database = database
        self._items = items
        self._lock = threading.Lock()
        self._basis: object = None
        self._revision = ""
        self._clusters: Clusters | None = None
        self._exact: Any = None
        self._rows = np.empty(0, np.int64)
        self._last = self._dimensions = 0

    def nearest(self, space: Space, queries: Vectors, k: int) -> list[list[tuple[int, float]]]:
        """For each query, the rows of the `k` nearest items with their cosines, best first."""
        with self._lock:
            self._follow(space)
            size = len(self._rows) + (self._clusters.index.ntotal if self._clusters else 0)
            if not size or not len(queries) or k < 1:
                return [[] for _ in queries]
            spaces.check_dimensions(space, self._dimensions, queries)
            wanted = 2 * k + 10  # The clusters' order is only roughly right.
            while True:
                proposed = self._candidates(queries, wanted)
                found = [self._scored(space, *pair) for pair in zip(queries, proposed, strict=True)]
                if wanted >= size or all(len(near) >= k for near in found):
                    return [near[:k] for near in found]
                wanted *= 4  # Most of those proposed have been removed.

    def update(self) -> None:
        """Bring the index file in line with the library's size. A small change needs nothing."""
        folder = self._database.folder
        if not (self._stamp() or self._count()[1] >= CLUSTERED_FROM):
            return
        if not _may_use_faiss():
            if not installed("faiss"):
                warn_once(log, 'A library this large is searched faster with the extra "index".')
            return
        try:
            with FileLock(folder / ".index.lock"):
                self._update_file()
        except OSError as error:
            raise SetupError(
                f"The entries are stored, but the index in {folder} could not be written "
                f"({error.strerror}). Mend that, and run: memeagent library index"
            ) from error

    def _update_file(self) -> None:
        space, count = self._count()
        if space is None or count < CLUSTERED_FROM:
            clusters.discard(self._database.folder, self._items)
            return
        old = clusters.load(self._database, space)
        newer = self._count(after=old.manifest.last)[1] if old else 0
        if (
            old is None
            or count > _GROWTH_BEFORE_TRAINING * old.manifest.trained_on
            or count - newer < _LEAST_ALIVE * old.index.ntotal
        ):
            log.info("Indexing %s %s.", f"{count:,}", self._items)
            clusters.build(self._database, space)
        elif newer > MOST_UNCLUSTERED:
            clusters.extend(self._database, space)

    def _count(self, after: int = 0) -> tuple[Space | None, int]:
        query = f"SELECT count(*) FROM {self._items}_vectors WHERE space = ? AND row > ?"
        with self._database.reading() as db:
            space = spaces.find_space(db, self._items)
            return space, db.execute(query, [space.row, after]).fetchone()[0] if space else 0

    def _stamp(self) -> bytes:
        try:
            return clusters.manifest_path(self._database.folder, self._items).read_bytes()
        except OSError:
            return b""

    def _follow(self, space: Space) -> None:
        """Load the index file if it has changed, and read any vectors that are new."""
        if self._basis != (basis := (space, self._stamp())):
            self._clusters = clusters.load(self._database, space) if _may_use_faiss() else None
            self._last = self._clusters.manifest.last if self._clusters else 0
            self._dimensions = self._clusters.index.d if self._clusters else 0
            self._exact, self._rows = None, np.empty(0, np.int64)
            self._basis, self._revision = basis, ""
            if _may_use_faiss() and self._count(after=self._last)[1] >= CLUSTERED_FROM:
                log.warning(
                    "The library's %s are not all indexed, so searches take more time and "
                    "memory. Run: memeagent library index --library %s",
                    self._items,
                    self._database.folder,
                )
        if self._revision != (revision := self._database.revision):
            for rows, vectors in spaces.vectors_after(self._database, space, self._last):
                self._dimensions = vectors.shape[1]
                self._exact = self._exact or _flat_index(self._dimensions)
                self._exact.add(vectors)
                self._rows, self._last = np.concatenate([self._rows, rows]), int(rows[-1])
            self._revision = revision

    def _candidates(self, queries: Vectors, k: int) -> NDArray[np.int64]:
        parts = [self._clusters.search(queries, k)] if self._clusters else []
        if len(self._rows):
            parts.append(self._rows[self._exact.search(queries, min(k, len(self._rows)))[1]])
        return np.concatenate(parts, axis=1)

    def _scored(
        self, space: Space, query: Vectors, rows: NDArray[np.int64]
    ) -> list[tuple[int, float]]:
        with self._database.reading() as db:
            items, vectors = spaces.vectors_in_rows(db, space, rows.tolist())
        cosines = (vectors * query).sum(axis=1).tolist() if items else []
        return sorted(zip(items, cosines, strict=True), key=lambda pair: (-pair[1], pair[0]))


def _may_use_faiss() -> bool:
    # On macOS, FAISS and torch each bring an OpenMP runtime, and the two can crash the process.
    return installed("faiss") and not (sys.platform == "darwin" and installed("torch"))


def _flat_index(size: int) -> Any:
    if not _may_use_faiss():
        return NumpyIndex(size)
    import faiss

    index = faiss.IndexFlatIP(size)
    return faiss.index_cpu_to_all_gpus(index, ngpu=1) if faiss.get_num_gpus() else index


class NumpyIndex:
    """A stand-in for `faiss.IndexFlatIP`, with the methods that this module uses."""

    def __init__(self, size: int) -> None:
        self.d = size
        self._parts: list[Vectors] = []

    def add(self, vectors: Vectors) -> None:
        self._parts.append(vectors)

    def search(self, queries: Vectors, k: int) -> tuple[Vectors, NDArray[np.intp]]:
        cosines = np.concatenate([queries @ part.T for part in self._parts], axis=1)
        places = np.argsort(-cosines, axis=1, kind="stable")[:, :k]
        return np.take_along_axis(cosines, places, axis=1), places
