"""Picture search through a real library, beside plain whole-picture DINOv2-small.

Run: python -m benchmarks.picture_search [--split validation] [--library DIR]
"""

import argparse
import random
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from benchmarks import data
from benchmarks.composites import collage, screenshot
from tooling.embedders import picture_embedder
from tooling.library import Library
from tooling.vision.pictures import load_picture

MEMEINTENT = {"validation": ["adapt", "validation"], "test": ["test"]}


class Query(NamedTuple):
    kind: str
    id: str
    template: str | None
    picture: Image.Image


class Result(NamedTuple):
    kind: str
    template: str | None
    ranked: list[str]
    claimed: list[str]
    cosine: float = 0.0


def queries(split: str) -> Iterator[Query]:
    others = [row for name in MEMEINTENT[split] for row in data.rows(f"memeintent/{name}")]
    fillers = [row["image"] for row in others if not row.get("template")]
    for row in data.rows(f"templates/{split}"):
        meme = load_picture(row["image"])
        yield Query("meme", row["id"], row["template"], meme)
        for compose in (collage, screenshot):
            rng = random.Random(f"{compose.__name__} {row['id']}")
            beside = [load_picture(path) for path in rng.sample(fillers, 3)]
            yield Query(compose.__name__, row["id"], row["template"], compose(meme, beside, rng))
    for row in others:
        kind = "marked" if row.get("template") else "unmarked"
        yield Query(kind, row["id"], row.get("template"), load_picture(row["image"]))


class Plain:
    """The baseline, which finds the library pictures nearest to one vector of the whole query."""

    def __init__(self) -> None:
        entries = [row for row in data.rows("library/entries") if "image" in row]
        self.ids = [entry["id"] for entry in entries]
        self.embed = picture_embedder("dinov2").embed_pictures
        self.vectors = self.embed([load_picture(entry["image"]) for entry in entries])

    def search(self, query: Query) -> Result:
        cosines = self.vectors @ self.embed([query.picture])[0]
        ranked = [self.ids[index] for index in np.argsort(-cosines)[:5]]
        return Result(query.kind, query.template, ranked, [], float(cosines.max()))


def with_best_threshold(results: list[Result]) -> list[Result]:
    """Claim above the cosine that 5% of unmarked memes pass: hindsight favours the baseline."""
    cosines = sorted((one.cosine for one in results if one.kind == "unmarked"), reverse=True)
    threshold = cosines[len(cosines) // 20]
    return [
        one._replace(claimed=one.ranked[:1] if one.cosine > threshold else []) for one in results
    ]


def figures(results: list[Result]) -> dict[str, list[bool]]:
    def of(*kinds: str) -> list[Result]:
        return [one for one in results if one.kind in kinds]

    found = {"Memes, recall@1": [one.template in one.ranked[:1] for one in of("meme")]}
    for kind in ("collage", "screenshot"):
        found[f"In a {kind}, recall@5"] = [one.template in one.ranked for one in of(kind)]
        found[f"In a {kind}, claimed"] = [one.template in one.claimed for one in of(kind)]
    true = of("meme", "marked")
    return found | {
        "True matches claimed": [one.template in one.claimed for one in true],
        "Those in `memeintent` alone": [one.template in one.claimed for one in of("marked")],
        "Another template claimed for one": [bool({*one.claimed} - {one.template}) for one in true],
        "A claim for a meme with no template": [bool(one.claimed) for one in of("unmarked")],
    }


def measure(library: Library, split: str) -> None:
    baseline = Plain()
    ours, plain = [], []
    our_time = plain_time = 0.0
    for query in queries(split):
        start = time.process_time()
        plain.append(baseline.search(query))
        middle = time.process_time()
        matches = library.match_picture(query.picture, 5)
        plain_time += middle - start
        our_time += time.process_time() - middle
        ranked = [match.id for match in matches]
        claimed = [match.id for match in matches if match.claimed]
        ours.append(Result(query.kind, query.template, ranked, claimed))
        if claimed != ([query.template] if query.template else []):
            print(f"{query.kind} {query.id}: {query.template}, claimed {claimed}", file=sys.stderr)

    print(f"| `{split}` | memeagent | Plain DINOv2-small |\n|---|---|---|")
    plain_figures = figures(with_best_threshold(plain))
    for name, outcomes in figures(ours).items():
        print(f"| {name} | {share(outcomes)} | {share(plain_figures[name])} |")
    print(f"| CPU time of a search | {our_time / plain_time:.1f}× | 1× |")


def share(outcomes: list[bool]) -> str:
    return f"{np.mean(outcomes):.3f} ({sum(outcomes)}/{len(outcomes)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=list(MEMEINTENT), default="test")
    parser.add_argument("--library", type=Path, help="built from library/entries.jsonl with dinov2")
    options = parser.parse_args()
    with data.library(options.library) as folder, Library(folder) as library:
        measure(library, options.split)


if __name__ == "__main__":
    main()
