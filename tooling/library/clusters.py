"""The index file for a large number of vectors, which holds them in clusters, a byte a number.

It only proposes candidates among the vectors in SQLite, and can always be built again from them.
"""

import math
import secrets
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from sqlite3 import Connection
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from tooling.embedders.base import Vectors
from tooling.library import spaces
from tooling.library.database import Database
from tooling.library.spaces import Items, Space
from tracebuilder.runtime.files import replacing, write_atomically

_SAMPLES_A_CLUSTER = 40
_TRIAL_QUERIES = 300
_NEIGHBOURS = 5
_RECALL = 0.98
_FEWEST_PROBES = 16
_WITNESSES = 16


class Manifest(BaseModel):
    """The description of an index file, which is stored beside it."""

    format: Literal[1] = 1
    file: str
    size: int
    space: int
    last: int
    """The newest row of the vectors' table that the file holds."""
    trained_on: int
    probes: int
    """How many clusters a search looks into."""
    witnesses: dict[int, int]
    """Checksums of a few vectors by row, which tell this library from a copy that has diverged."""


@dataclass(frozen=True)
class Clusters:
    manifest: Manifest
    index: Any

    def search(self, queries: Vectors, k: int) -> NDArray[np.int64]:
        """Return the table rows of each query's `k` nearest vectors, padded with -1 if too few."""
        per_cluster = self.index.ntotal / self.index.nlist
        self.index.nprobe = max(self.manifest.probes, math.ceil(4 * k / per_cluster))
        rows: NDArray[np.int64] = self.index.search(queries, k)[1]
        return rows


def manifest_path(folder: Path, items: Items) -> Path:
    return folder / f"index-{items}.json"


def load(database: Database, space: Space, *, mapped: bool = True) -> Clusters | None:
    """Return the index, or `None` if it is missing, damaged, too new or of other vectors."""
    try:
        text = manifest_path(database.folder, space.items).read_bytes()
        manifest = Manifest.model_validate_json(text)
        path = database.folder / Path(manifest.file).name
        with database.reading() as db:
            if path.stat().st_size != manifest.size or not _describes(manifest, db, space):
                return None
        import faiss

        flags = faiss.IO_FLAG_MMAP_IFC if mapped else 0
        return Clusters(manifest, faiss.read_index(str(path), flags))
    except (OSError, ValueError, RuntimeError):
        return None


def build(database: Database, space: Space) -> None:
    """Train clusters on a sample, and find out how many of them a search must look into."""
    import faiss

    with database.reading() as db:
        rows = spaces.vector_rows(db, space)
    count = max(1, min(round(2 * len(rows) ** 0.5), len(rows) // (2 * _SAMPLES_A_CLUSTER)))
    chosen = np.random.default_rng(0).permutation(rows)[: count * _SAMPLES_A_CLUSTER * 5 // 4]
    held_out = min(_TRIAL_QUERIES, len(chosen) // 5)
    queries = _vectors(database, space, chosen[:held_out])
    size = queries.shape[1]
    index: Any = faiss.index_factory(size, f"IVF{count},SQ8", faiss.METRIC_INNER_PRODUCT)
    index.train(_vectors(database, space, chosen[held_out:][: count * _SAMPLES_A_CLUSTER]))
    # One more, because each query finds itself.
    truth = faiss.ResultHeap(len(queries), _NEIGHBOURS + 1, keep_max=True)
    last = 0
    for page, vectors in spaces.vectors_after(database, space, 0):
        index.add_with_ids(vectors, page)
        cosines, places = faiss.knn(queries, vectors, _NEIGHBOURS + 1, faiss.METRIC_INNER_PRODUCT)
        truth.add_result(cosines, page[places])
        last = int(page[-1])
    truth.finalize()
    neighbours = [_vectors(database, space, found[1:]) for found in truth.I]
    probes = _probes_needed(index.quantizer, queries, neighbours)
    _save(database, space, index, last=last, trained_on=len(rows), probes=probes)


def extend(database: Database, space: Space) -> None:
    """Add the vectors that are newer than the index to its clusters, without training again."""
    if not (clusters := load(database, space, mapped=False)):
        return build(database, space)
    old, last = clusters.manifest, clusters.manifest.last
    for page, vectors in spaces.vectors_after(database, space, last):
        clusters.index.add_with_ids(vectors, page)
        last = int(page[-1])
    return _save(
        database, space, clusters.index, last=last, trained_on=old.trained_on, probes=old.probes
    )


def discard(folder: Path, items: Items, *, keep: str | None = None) -> None:
    unwanted = [path for path in folder.glob(f"*index-{items}-*") if path.name != keep]
    for path in unwanted if keep else [manifest_path(folder, items), *unwanted]:
        # Windows cannot delete a file that a search has mapped. A later change will.
        with suppress(OSError):
            path.unlink()


def _vectors(database: Database, space: Space, rows: NDArray[np.int64]) -> Vectors:
    with database.reading() as db:
        return spaces.vectors_in_rows(db, space, rows.tolist())[1]


def _probes_needed(centres: Any, queries: Vectors, neighbours: list[Vectors]) -> int:
    """Return how many clusters a search must look into to find nearly all true neighbours.

    It is measured so that vectors that hardly form clusters get a slower search, not a worse one.
    """
    nearest_first = centres.search(queries, centres.ntotal)[1]
    places = [
        np.argsort(order)[centres.assign(near, 1)[:, 0]]
        for order, near in zip(nearest_first, neighbours, strict=True)
    ]
    return max(_FEWEST_PROBES, math.ceil(np.quantile(np.concatenate(places), _RECALL)) + 1)


def _checksums(db: Connection, space: Space, rows: list[int]) -> dict[int, int]:
    """Return the checksum of the newest vector at or before each row, by that vector's row."""
    query = f"""SELECT row, vector FROM {space.items}_vectors
        WHERE space = ? AND row <= ? ORDER BY row DESC LIMIT 1"""
    found = (one for row in rows for one in db.execute(query, [space.row, row]))
    return {row: zlib.crc32(vector) for row, vector in found}


def _describes(manifest: Manifest, db: Connection, space: Space) -> bool:
    """Whether the manifest is of this library's vectors, and not of a copy that has diverged."""
    query = "SELECT ifnull(max(seq), 0) FROM sqlite_sequence WHERE name = ?"
    newest = db.execute(query, [f"{space.items}_vectors"]).fetchone()[0]
    now = _checksums(db, space, list(manifest.witnesses))
    agree = [now[row] == checksum for row, checksum in manifest.witnesses.items() if row in now]
    return manifest.space == space.row and newest >= manifest.last and any(agree) and all(agree)


def _save(
    database: Database, space: Space, index: Any, *, last: int, trained_on: int, probes: int
) -> None:
    """Write the index and its manifest.

    The file gets a new name and the manifest is written last, so a kill leaves the old index whole.
    """
    import faiss

    path = database.folder / f"index-{space.items}-{secrets.token_hex(4)}.faiss"
    with replacing(path) as file:
        faiss.write_index(index, cast(Any, faiss).PyCallbackIOWriter(file.write))
    with database.reading() as db:
        spread = [last * part // _WITNESSES for part in range(1, _WITNESSES + 1)]
        witnesses = _checksums(db, space, spread)
    manifest = Manifest(
        file=path.name,
        size=path.stat().st_size,
        space=space.row,
        last=last,
        trained_on=trained_on,
        probes=probes,
        witnesses=witnesses,
    )
    write_atomically(manifest_path(database.folder, space.items), manifest.model_dump_json())
    discard(database.folder, space.items, keep=path.name)
