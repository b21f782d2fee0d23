"""One library grown to a million entries: search against exact FAISS, opening, adding and memory.

Each entry has a picture vector, a passage and a passage vector. The vectors have DINOv2-small's
384 numbers, and lie around 20,000 subjects within 1,000 topics of unequal sizes. The passages'
words follow Zipf's law. No model runs, since its time does not depend on the library's size.
"""

import argparse
import json
import multiprocessing
import os
import re
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil
from PIL import Image

from tooling import embedders
from tooling.library import Library, add_sources, spaces
from tooling.vision.pictures import encode
from tracebuilder.runtime.errors import SetupError

SIZE, TOPICS, SUBJECTS, VOCABULARY = 384, 1_000, 20_000, 200_000
QUERIES, CHUNK = 200, 10_000


def skewed(chance: np.random.Generator, count: int, shape: Any, power: float) -> np.ndarray:
    weights = np.arange(1, count + 1) ** -power
    return chance.choice(count, shape, p=weights / weights.sum())


class Invented(embedders.SentenceEncoder):
    """A stand-in for both embedders. Two vectors of one subject have a cosine near 0.7."""

    name, sure = "dinov2:invented", None

    def __init__(self, seed: int) -> None:
        fixed = np.random.default_rng(0)
        topics = fixed.standard_normal((TOPICS, SIZE), np.float32)
        self._centres = topics[skewed(fixed, TOPICS, SUBJECTS, 0.5)]
        self._centres += 0.8 * fixed.standard_normal((SUBJECTS, SIZE), np.float32)
        self._chance = np.random.default_rng(seed)
        embedders.sentence_encoder = lambda: self
        embedders.picture_embedder = lambda name, **options: self
        Library.figure_filler = lambda library: SetupError("Invented pictures have no figures.")

    def embed(self, items: Sequence[Any]) -> np.ndarray:
        vectors = self._centres[skewed(self._chance, SUBJECTS, len(items), 0.5)]
        vectors += 0.8 * self._chance.standard_normal(vectors.shape, np.float32)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    embed_pictures = embed

    def texts(self, count: int, words: int) -> list[str]:
        chosen = skewed(self._chance, VOCABULARY, (count, words), 1.0).tolist()
        return [" ".join(f"w{word}" for word in text) for text in chosen]


def grow(folder: Path, size: int) -> None:
    """Grow the library to `size` entries.

    They go straight into its tables, since decoding a million pictures is not what is measured.
    """
    models, jpeg = Invented(size), encode(Image.new("RGB", (32, 32)))
    with Library(folder, create=True) as library:
        while (held := len(library)) < size:
            rows = range(held + 1, min(held + CHUNK, size) + 1)
            texts = list(zip(rows, models.texts(len(rows), 25), strict=True))
            with library.database.writing() as db:
                db.executemany(
                    "INSERT INTO entries VALUES (?1, ?3, 'x', ?3, ?3, ?3, ?3, '[]', '', '', ?2)",
                    [(row, text, f"e{row:07}") for row, text in texts],
                )
                db.executemany("INSERT INTO passages VALUES (?1, ?1, ?2)", texts)
                db.executemany("INSERT INTO keywords (rowid, names, body) VALUES (?, '', ?)", texts)
                pictures = [(row, jpeg) for row in rows]
                db.executemany("INSERT INTO pictures VALUES (?1, ?1, ?1, ?2)", pictures)
                for items in ("pictures", "passages"):
                    space = spaces.ensure_space(db, items, models.name)
                    vectors = models.embed(rows).astype(spaces.STORED_TYPE)
                    db.executemany(
                        f"INSERT INTO {items}_vectors VALUES (?1, {space.row}, ?1, ?2)",
                        zip(rows, map(bytes, vectors), strict=True),
                    )


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def peak_megabytes() -> float:
    """Return this process's peak memory, including the mapped pages of files.

    `getrusage` is avoided, because it would count the parent's peak as well.
    """
    try:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
    except OSError:
        return psutil.Process().memory_info().rss / 2**20


def pictures_of(library: Library) -> spaces.Space:
    with library.database.reading() as db:
        return spaces.ensure_space(db, "pictures", Invented.name)


def index(folder: Path) -> dict[str, Any]:
    with Library(folder) as library:
        return {"seconds": timed(library.update_index)[0], "memory": peak_megabytes()}


def forget_files(folder: Path) -> None:
    """Drop a folder's files from the system's cache, as a restart would, if that is allowed."""
    for path in folder.iterdir() if hasattr(os, "posix_fadvise") else ():
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def search(folder: Path) -> dict[str, Any]:
    models = Invented(1)
    queries = models.embed(range(QUERIES))
    forget_files(folder)
    start = time.perf_counter()
    with Library(folder) as library:
        assert len(library) and library.has_pictures
        space = pictures_of(library)
        library.nearest_entries(space, queries[:1], 5)
        opening = time.perf_counter() - start
        cold, runs = (
            [timed(library.nearest_entries, space, query[None], 5) for query in queries]
            for _ in range(2)
        )
        texts = [timed(library.search_text, text)[0] for text in models.texts(QUERIES, 4)]
    return {
        "opening": opening,
        "cold": np.mean([seconds for seconds, _ in cold]),
        "seconds": np.mean([seconds for seconds, _ in runs]),
        "found": [{int(id[1:]) for id, _ in near} for _, (near,) in runs],
        "text": median(texts),
        "memory": peak_megabytes(),
    }


def search_exactly(folder: Path) -> dict[str, Any]:
    import faiss

    flat = faiss.IndexFlatIP(SIZE)
    with Library(folder) as library:
        for _, vectors in spaces.vectors_after(library.database, pictures_of(library), 0):
            flat.add(vectors)
    runs = [timed(flat.search, query[None], 5) for query in Invented(1).embed(range(QUERIES))]
    return {
        "seconds": np.mean([seconds for seconds, _ in runs]),
        "found": [set((places[0] + 1).tolist()) for _, (_, places) in runs],
    }


def add_ten(folder: Path) -> dict[str, Any]:
    models, source = Invented(2), folder.parent / "ten.jsonl"
    with Library(folder) as library, source.open("w") as file:
        for number, text in enumerate(models.texts(10, 25), len(library) + 1):
            Image.effect_noise((64, 64), 50).save(folder.parent / f"{number}.png")
            row = {"title": f"e{number}", "text": text, "image": f"{number}.png"}
            print(json.dumps(row), file=file, flush=True)
        before = set(folder.glob("*.faiss"))
        seconds, report = timed(add_sources, library, [str(source)])
    assert report.added == 10, report
    return {"seconds": seconds, "rebuilt": before != set(folder.glob("*.faiss"))}


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a new process, so that its time to open and its memory are its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    table: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "library")
        for size in sorted(parser.parse_args().sizes):
            alone(grow, folder, size)
            built, ours, exact, added = (
                alone(step, folder) for step in (index, search, search_exactly, add_ten)
            )
            pairs = zip(ours["found"], exact["found"], strict=True)
            column = {
                "Entries": f"{size:,}",
                "Index": "clustered" if any(folder.glob("*.faiss")) else "exact",
                "Picture search, ms": f"{1000 * ours['seconds']:.1f}",
                "Exact FAISS, ms": f"{1000 * exact['seconds']:.1f}",
                "Times as fast": f"{exact['seconds'] / ours['seconds']:.1f}",
                "Recall@5": f"{np.mean([len(a & b) / 5 for a, b in pairs]):.3f}",
                "The first 200 searches from disk, ms": f"{1000 * ours['cold']:.1f}",
                "Text search, ms": f"{1000 * ours['text']:.0f}",
                "Opening and first search from disk, s": f"{ours['opening']:.2f}",
                "Peak memory searching, MB": f"{ours['memory']:,.0f}",
                "Building both indexes, s": f"{built['seconds']:.0f}",
                "Peak memory building, MB": f"{built['memory']:,.0f}",
                "Adding ten entries, s": f"{added['seconds']:.1f}",
                "That rebuilt the index": "yes" if added["rebuilt"] else "no",
            }
            for name, value in column.items():
                table.setdefault(name, []).append(value)
    lines = [f"| {name} | {' | '.join(values)} |" for name, values in table.items()]
    print(lines[0], "|---|" + "--:|" * len(table["Entries"]), *lines[1:], sep="\n")


if __name__ == "__main__":
    main()
