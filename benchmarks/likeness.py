"""Identifying characters from other pictures of them, beside plain DINOv2 and SigLIP2.

Run: python -m benchmarks.likeness [PART...] [--split validation] [--libraries DIR]
"""

import argparse
import random
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from benchmarks import data
from benchmarks.composites import screenshot
from benchmarks.picture_search import MEMEINTENT as SPLITS
from benchmarks.picture_search import share
from tooling.embedders import picture_embedder
from tooling.embedders.siglip import Siglip
from tooling.library import Library, add_sources, filling
from tooling.tools.context import STANDS_OUT
from tooling.vision.pictures import encode, load_picture

SETS = ("sekai", "villagers", "tuxemon")
STRANGERS = 100
SCREENSHOTS = 20
TIMED = 24

Table = dict[tuple[str, str], list[bool]]


def memes(name: str, split: str) -> list[dict[str, Any]]:
    return [row for one in SPLITS[split] for row in data.rows(f"{name}/{one}")]


def queries(name: str, split: str) -> Iterator[tuple[str, set[str], Image.Image]]:
    for row in data.rows(f"{name}/identify/queries"):
        if row["split"] in SPLITS[split]:
            yield "alone", {row["entity"]}, load_picture(row["image"])
    others = [row["image"] for row in memes("memeintent", split)]
    for number, row in enumerate(memes(name, split)):
        meme, rng = load_picture(row["image"]), random.Random(row["id"])
        yield "in a meme", set(row["entities"]), meme
        if number < SCREENSHOTS:
            feed = screenshot(meme, [load_picture(rng.choice(others))], rng)
            yield "in a screenshot", set(row["entities"]), feed


def plain(name: str, embed: Callable[..., Any]) -> Callable[[Image.Image], list[str]]:
    """Entities by the cosine of one vector of the whole query."""
    entries = data.rows(f"{name}/library/entries")
    vectors = embed([load_picture(entry["image"]) for entry in entries])

    def rank(picture: Image.Image) -> list[str]:
        order = np.argsort(-vectors @ embed([picture])[0])
        return list(dict.fromkeys(entries[place]["entity"] for place in order))

    return rank


def identify(name: str, split: str, library: Library) -> Table:
    table: Table = defaultdict(list)
    baselines = {"DINOv2": picture_embedder("dinov2"), "SigLIP2": Siglip()}
    ranks = {label: plain(name, model.embed_pictures) for label, model in baselines.items()}
    for kind, truth, picture in queries(name, split):
        hits = library.search_picture(picture, similar=True, fill=True)
        rankings = {"memeagent": [hit.entity for hit in hits]}
        rankings |= {label: rank(picture) for label, rank in ranks.items()}
        for label, ranked in rankings.items():
            table[f"{kind}, top-1", label].append(bool(truth & set(ranked[:1])))
            table[f"{kind}, top-5", label].append(truth <= set(ranked[:5]))
        wrong = any(hit.match == "copy" and hit.entity not in truth for hit in hits)
        table[f"{kind}, another character called a copy", "memeagent"].append(wrong)
        table[f"{kind}, nothing close", "memeagent"].append(not hits)
        if kind == "in a meme":
            clear = bool(hits) and hits[0].score >= STANDS_OUT
            table["in a meme, a hit stands out", "memeagent"].append(clear)
            table["in a meme, top-1 when one stands out", "memeagent"] += (
                [hits[0].entity in truth] if clear else []
            )
        if not (hits and hits[0].entity in truth):
            print(f"{kind}: {truth}, found {rankings['memeagent']}", file=sys.stderr)
    return table


def strangers(split: str, libraries: dict[str, Library]) -> Table:
    """Memes with no character of the library: real ones, and the sets' with theirs removed."""
    table: Table = defaultdict(list)
    for row in random.Random(0).sample(memes("memeintent", split), STRANGERS):
        for name, library in libraries.items():
            hits = library.search_picture(load_picture(row["image"]), similar=True)
            table["`memeintent`, anything offered", name].append(bool(hits))
    for name, library in libraries.items():
        rows = memes(name, split)[:30]
        absent = {entity for row in rows for entity in row["entities"]}
        with (
            tempfile.TemporaryDirectory() as scratch,
            Library(shutil.copytree(library.folder, Path(scratch, "less"))) as less,
        ):
            less.remove([entry.id for entry in less.entries() if entry.entity in absent])
            found = [less.search_picture(load_picture(row["image"]), similar=True) for row in rows]
        table["Its character removed, anything offered", name] = list(map(bool, found))
        table["Its character removed, a hit stands out", name] = [
            bool(hits) and hits[0].score >= STANDS_OUT for hits in found
        ]
    return table


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def cost(split: str, library: Library) -> None:
    """Each side gets its own pictures, mirrored or not, so that neither reuses the other's work."""
    search = partial(library.search_picture, similar=True)
    for name in ("villagers", "memeintent"):
        pictures = [load_picture(row["image"]) for row in memes(name, split)[:TIMED]]
        for picture in pictures:  # Loads the models, and the candidates' keypoints.
            search(picture.rotate(2))
        copies = sum(seconds(library.search_picture, ImageOps.mirror(one)) for one in pictures)
        both = sum(seconds(search, one) for one in pictures)
        print(f"A search for `{name}` memes takes {both / copies:.1f}× that for copies alone.")
    entries = data.rows("villagers/library/entries")[:TIMED]
    jpegs = [encode(load_picture(entry["image"])) for entry in entries]
    vectors = seconds(filling.embed_jpegs, partial(picture_embedder, "dinov2"), jpegs)
    figures = seconds(filling.embed_figures, jpegs)
    print(f"Embedding a picture takes {1 + figures / vectors:.1f}× that for copies alone.")


def show(title: str, table: Table) -> None:
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*table, strict=True))
    print(f"| {title} | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for row in rows:
        cells = (share(found) if (found := table.get((row, one))) else "" for one in columns)
        print(f"| {row} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*SETS, "strangers", "cost"])
    parser.add_argument("--split", choices=list(SPLITS), default="test")
    parser.add_argument("--libraries", type=Path, help="where to keep them between runs")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = options.libraries or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        libraries = {
            name: stack.enter_context(Library(folder / name, create=True)) for name in SETS
        }
        for name, library in libraries.items():
            add_sources(library, [str(data.folder() / name / "library" / "entries.jsonl")])
        for part in options.parts:
            if part == "strangers":
                show("No known character", strangers(options.split, libraries))
            elif part == "cost":
                cost(options.split, libraries["villagers"])
            else:
                show(f"`{part}`", identify(part, options.split, libraries[part]))


if __name__ == "__main__":
    main()
