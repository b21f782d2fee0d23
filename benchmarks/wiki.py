"""Adding wikis: how a dump's time and memory grow, and whether characters are still recognised.

Run: python -m benchmarks.wiki dump, or python -m benchmarks.wiki characters [--libraries DIR]
"""

import argparse
import bz2
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from wordfreq import top_n_list

from benchmarks import data
from benchmarks.picture_search import share
from tests.fakes.wiki import Page, export, fake_wiki
from tooling.library import Library, add_sources
from tooling.vision.pictures import load_picture

# The sentence encoder is left out, since its steady cost would hide how the rest grows.
_ADD = (
    "import sys; sys.modules.update(torch=None, transformers=None); "
    "from memeagent.cli import main; main()"
)


def invented(number: int) -> Page:
    chance, words = random.Random(number), top_n_list("en", 5000)
    sentences = (" ".join(chance.choices(words, k=12)) for _ in range(12))
    box = f"{{{{Infobox person\n| born = {number}\n| home = [[Town {number}]]\n}}}}\n"
    prose = ".<ref>A source.</ref> ".join(sentences)
    return Page(f"Person {number}", f"{box}{prose}.", aliases=(f"Nickname {number}",))


def dump(folder: Path, pages: int) -> None:
    print("| Pages | Seconds | Against the first | Peak memory, MB |\n|--:|--:|--:|--:|")
    times = []
    for count in (pages, 10 * pages):
        with bz2.open(path := folder / f"{count}.xml.bz2", "wt", encoding="utf-8") as file:
            file.writelines(export(map(invented, range(count))))
        adding = ("library", "add", str(path), "--library", str(folder / str(count)))
        began = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-c", _ADD, *adding], stdout=sys.stderr)
        _, status, used = os.wait4(process.pid, 0)
        if status:
            raise SystemExit("The dump could not be added.")
        times.append(time.perf_counter() - began)
        peak = used.ru_maxrss // 1024
        print(f"| {count:,} | {times[-1]:.0f} | {times[-1] / times[0]:.1f} | {peak} |", flush=True)


def characters(folder: Path, limit: int | None) -> None:
    """Compare recognising `villagers` from a table and from the same entries on a loopback wiki."""
    entries, pages = data.rows("villagers/library/entries"), []
    for entry in entries:
        pictures = {f"{entry['title']} photo.jpg": entry["image"].read_bytes()}
        page = Page(entry["title"], entry["text"], aliases=entry["aliases"], pictures=pictures)
        pages.append(page)
    titles = {entry["entity"]: entry["title"] for entry in entries}
    memes = data.rows("villagers/test")[:limit]
    table = data.folder() / "villagers" / "library" / "entries.jsonl"
    with fake_wiki(pages, "fandom") as wiki, patch("tooling.web.wiki.client.PAUSE", 0):
        sources = {"villagers": str(table), "villagers-wiki": f"{wiki.home}/wiki/Category:Cast"}
        for name, source in sources.items():
            with Library(folder / name, create=True) as library:
                add_sources(library, [source])
                right = []
                for meme in memes:
                    hits = library.search_picture(load_picture(meme["image"]), similar=True)
                    right.append(bool(hits) and hits[0].title in map(titles.get, meme["entities"]))
            print(f"{name}: the right character comes first for {share(right)}.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("dump", "characters"))
    parser.add_argument("--pages", type=int, default=2000, help="in the smaller dump")
    parser.add_argument("--limit", type=int, help="memes to search for")
    parser.add_argument("--libraries", type=Path, help="where to keep them between runs")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if given.part == "dump":
            dump(Path(scratch), given.pages)
        else:
            characters(given.libraries or Path(scratch), given.limit)


if __name__ == "__main__":
    main()
