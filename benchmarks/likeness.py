"""Identifying characters from other pictures of them, and naming nobody who is not known.

Run: python -m benchmarks.likeness [PART...] [--split validation] [--libraries DIR] [--baselines]
"""

import argparse
import random
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from benchmarks import data
from benchmarks.composites import screenshot
from benchmarks.fit_people import labelled
from benchmarks.picture_search import MEMEINTENT as SPLITS
from benchmarks.picture_search import share
from tooling.embedders import picture_embedder
from tooling.embedders.siglip import Siglip
from tooling.hits import Hit
from tooling.library import Library, add_sources, filling, likeness
from tooling.vision.pictures import encode, load_picture

SETS = ("sekai", "villagers", "tuxemon")
PARTS = ("memes", "people", "templates", "screenshots", "alone", "small", "real", "cost")
REAL = 50
SCREENSHOTS = 20
SMALL = 20
TIMED = 24

Table = dict[tuple[str, str], list[bool]]
"""The outcomes in each cell, by its row and its column."""


def memes(name: str, split: str) -> list[dict[str, Any]]:
    return [row for one in SPLITS[split] for row in data.rows(f"{name}/{one}")]


def queries(name: str, kind: str, split: str) -> Iterator[tuple[set[str], Image.Image]]:
    """Yield each query's characters and its picture."""
    if kind == "alone":
        for row in data.rows(f"{name}/identify/queries"):
            if row["split"] in SPLITS[split]:
                yield {row["entity"]}, load_picture(row["image"])
    elif kind == "memes":
        for row in memes(name, split):
            yield set(row["entities"]), load_picture(row["image"])
    else:
        others = [row["image"] for row in memes("memeintent", split)]
        for row in memes(name, split)[:SCREENSHOTS]:
            meme, rng = load_picture(row["image"]), random.Random(row["id"])
            yield set(row["entities"]), screenshot(meme, [load_picture(rng.choice(others))], rng)


@cache
def plain(name: str, model: str) -> Callable[[Image.Image], list[str]]:
    """Return a baseline that ranks entities by the cosine of one vector of the whole query."""
    embed = (Siglip() if model == "SigLIP2" else picture_embedder("dinov2")).embed_pictures
    entries = data.rows(f"{name}/library/entries")
    vectors = embed([load_picture(entry["image"]) for entry in entries])

    def rank(picture: Image.Image) -> list[str]:
        order = np.argsort(-vectors @ embed([picture])[0])
        return list(dict.fromkeys(entries[place]["entity"] for place in order))

    return rank


def named(hits: list[Hit]) -> set[str]:
    """Return the entities that code may put into an answer: copies and confident look-alikes."""
    return {hit.entity or hit.id for hit in hits if hit.match == "copy" or hit.confident}


@contextmanager
def reduced(library: Library, keep: set[str]) -> Iterator[Library]:
    """Yield a copy of the library that has only these entities, or these entries."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        Library(shutil.copytree(library.folder, Path(scratch, "less"))) as less,
    ):
        less.remove([entry.id for entry in less.entries() if not keep & {entry.entity, entry.id}])
        yield less


def entities(library: Library) -> set[str]:
    return {entry.entity for entry in library.entries() if entry.entity}


def identify(kind: str, split: str, libraries: dict[str, Library], baselines: bool) -> Table:
    """Search for each query. A meme of one character is also searched for without it."""
    table: Table = defaultdict(list)
    for name, library in libraries.items():
        for truth, picture in queries(name, kind, split):
            hits = library.search_picture(picture, similar=True, fill=True)
            rankings = {"memeagent": [hit.entity for hit in hits]}
            if baselines:
                rankings |= {model: plain(name, model)(picture) for model in ("DINOv2", "SigLIP2")}
            outcomes = {}
            for label, ranked in rankings.items():
                outcomes[f"{label}, top-1"] = bool(truth & set(ranked[:1]))
                outcomes[f"{label}, top-5"] = truth <= set(ranked[:5])
            copied = {hit.entity for hit in hits if hit.match == "copy"}
            outcomes["Another character is called a copy"] = bool(copied - truth)
            outcomes["Nothing is close"] = not hits
            count = "One character" if len(truth) == 1 else "Two characters"
            outcomes[f"{count}: named"] = truth <= named(hits)
            outcomes[f"{count}: another is named"] = bool(named(hits) - truth)
            if kind == "memes" and len(truth) == 1:
                with reduced(library, entities(library) - truth) as less:
                    wrong = named(less.search_picture(picture, similar=True))
                outcomes["One character, removed: another is named"] = bool(wrong)
                if wrong:
                    print(f"Without {truth}, named {wrong}", file=sys.stderr)
            for row, outcome in outcomes.items():
                table[row, name].append(outcome)
                table[row, "All"].append(outcome)
    return table


def small(split: str, libraries: dict[str, Library]) -> Table:
    """Search libraries of three characters, with the meme's among them and without."""
    table: Table = defaultdict(list)
    for name, library in libraries.items():
        rows = [row for row in memes(name, split) if len(row["entities"]) == 1]
        for row in rows[:SMALL]:
            truth, picture = set(row["entities"]), load_picture(row["image"])
            others = random.Random(row["id"]).sample(sorted(entities(library) - truth), 3)
            with reduced(library, {*truth, *others[:2]}) as three:
                found = named(three.search_picture(picture, similar=True))
            table["Among three: named", name].append(truth <= found)
            with reduced(library, set(others)) as three:
                found = named(three.search_picture(picture, similar=True))
            table["Not among three: another is named", name].append(bool(found))
    return table


def real(split: str, libraries: dict[str, Library]) -> Table:
    """Search the games' libraries for real memes, which show none of their characters."""
    table: Table = defaultdict(list)
    for row in random.Random(0).sample(memes("memeintent", split), REAL):
        for name, library in libraries.items():
            hits = library.search_picture(load_picture(row["image"]), similar=True)
            table["Anything is offered", name].append(bool(hits))
            table["A character is named", name].append(bool(named(hits)))
    return table


def people(split: str, library: Library) -> Table:
    """Search for photographs of people, among the templates that show other photographs."""
    table: Table = defaultdict(list)
    portraits = labelled(split, "people", "library")
    with reduced(library, {row["id"] for row in portraits}) as less:
        for source in ("memeintent", "multioff"):
            for row in labelled(split, "people", source):
                hits = less.search_picture(load_picture(row["image"]), similar=True, fill=True)
                alike = [hit.id for hit in hits if hit.match == "similar"]
                table["A photograph gets a look-alike", "memeagent"].append(bool(alike))
                if alike:
                    print(f"{row['id']} looks like {alike}", file=sys.stderr)
                barred = likeness.figure_encoder().shows_person(load_picture(row["image"]))
                table["The web would be asked for its look-alikes", "memeagent"].append(not barred)
    encoder = likeness.figure_encoder()
    for label in ("people", "others"):
        for row in labelled(split, label, "library"):
            picture = load_picture(row["image"])
            (by_figure,) = encoder.are_people(encoder.describe(encoder.find(picture)[:1]))
            dinov2 = picture_embedder("dinov2")
            (whole,) = dinov2.are_people(dinov2.embed_pictures([picture]))
            table[f"Templates of {label} taken for people", "memeagent"].append(by_figure)
            table[f"Templates of {label} taken for people", "Rough search"].append(whole)
    return table


def templates(split: str, library: Library) -> Table:
    table: Table = defaultdict(list)
    for row in data.rows(f"templates/{split}"):
        hits = library.search_picture(load_picture(row["image"]), similar=True, fill=True)
        table["Top-1", "memeagent"].append(bool(hits) and hits[0].id == row["template"])
        wrong = any(hit.confident and hit.id != row["template"] for hit in hits)
        table["Another is a confident look-alike", "memeagent"].append(wrong)
    return table


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def cost(split: str, library: Library) -> None:
    """Print the time that look-alikes add. Each timing gets pictures that no other has seen."""
    search = partial(library.search_picture, similar=True)
    for name in ("villagers", "memeintent"):
        pictures = [load_picture(row["image"]) for row in memes(name, split)[:TIMED]]
        for picture in pictures:  # Loads the models, and the candidates' keypoints.
            library.search_picture(picture.rotate(2))
        search(pictures[0].rotate(2))
        copies = sum(seconds(library.search_picture, ImageOps.mirror(one)) for one in pictures)
        first = sum(seconds(search, one) for one in pictures)
        again = sum(seconds(search, one.rotate(1)) for one in pictures)
        print(
            f"A search for `{name}` memes takes {first / copies:.1f}× that for copies alone "
            f"({first / TIMED:.1f} s), and {again / copies:.1f}× with the candidates in memory."
        )
    entries = data.rows("villagers/library/entries")[:TIMED]
    jpegs = [encode(load_picture(entry["image"])) for entry in entries]
    vectors = seconds(filling.embed_jpegs, partial(picture_embedder, "dinov2"), jpegs)
    figures = seconds(filling.embed_figures, jpegs)
    print(f"Embedding a picture takes {1 + figures / vectors:.1f}× that for copies alone.")


def show(title: str, table: Table) -> None:
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*table, strict=True))
    columns.sort(key=lambda column: column == "All")
    print(f"| {title} | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for row in rows:
        cells = (share(found) if (found := table.get((row, one))) else "" for one in columns)
        print(f"| {row} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--split", choices=list(SPLITS), default="test")
    parser.add_argument("--libraries", type=Path, help="where to keep them between runs")
    parser.add_argument("--baselines", action="store_true", help="add plain DINOv2 and SigLIP2")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"There is no part {', '.join(unknown)}. Choose from {', '.join(PARTS)}.")
    with ExitStack() as stack:
        folder = options.libraries or Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def opened(name: str, table: str) -> Library:
            library = stack.enter_context(Library(folder / name, create=True))
            rows = [row for row in data.rows(table) if "image" in row]
            if len(library) < len(rows):
                add_sources(library, [str(data.write_rows(folder / f"{name}.jsonl", rows))])
            return library

        games = {name: opened(name, f"{name}/library/entries") for name in SETS}
        for part in options.parts:
            if part == "cost":
                cost(options.split, games["villagers"])
            elif part in ("people", "templates"):
                measure = people if part == "people" else templates
                show(part, measure(options.split, opened("templates", "library/entries")))
            elif part in ("small", "real"):
                show(part, (small if part == "small" else real)(options.split, games))
            else:
                show(part, identify(part, options.split, games, options.baselines))


if __name__ == "__main__":
    main()
