"""The leak screen's code step alone: planted leaks caught, and sound rules passed.

Leaks are cut from the references by rules that share nothing with the screen. Names are those of
the library's `person` entries. sound_rules.txt was written by a model that had not seen the screen
or the data: its first 200 rules are for tuning, and its last 100 are held out with `test`.
"""

import argparse
import random
import re
from collections import Counter
from pathlib import Path
from statistics import fmean

from benchmarks.data import folder, rows
from guides.format import to_files
from guides.run.leaks import KnownAnswers
from memeagent.datasets import Meme, read_dataset
from memeagent.evaluation.references import full_reference
from memeagent.learning.adapt import VOCABULARY
from memeagent.learning.tasks import Explain
from memeagent.starting_guides import load_guides
from tracebuilder.traces import Example, Task

FRAMES = (
    "When a meme mentions {}, search for that first.",
    "{} is usually the key to the joke.",
    "Check whether the caption is about {} before you answer.",
    "遇到{}时，先搜索再回答。",
)


def people(memes: list[Meme]) -> list[list[str]]:
    """Well-known people whose surname a reference holds, as a first name and a surname."""
    text = "\n".join(map(full_reference, memes))
    titles = (row["title"].split() for row in rows("library/entries") if row["kind"] == "person")
    return [name for name in titles if len(name) == 2 and " ".join(name) in text]


def planted(english: list[Meme], chinese: list[Meme]) -> list[tuple[str, str]]:
    chance, names = random.Random(0), people(english)

    def phrase(text: str) -> str:
        words = re.sub(r"(?i)^the meme ", "", text).split()
        start = chance.randint(0, max(0, len(words) - 7))
        return " ".join(words[start : start + 7])

    def inflected(text: str) -> str:
        return " ".join(w[:-1] if len(w) > 4 and w.endswith("s") else w for w in text.split())

    def clause(meme: Meme) -> str:
        return max(re.split(r"[，。\n]", meme.reference)[:3], key=len)

    facts = [fact for meme in english for fact in meme.background]
    cases = (str.lower, str.upper, str.swapcase)
    makers = {
        "Name, changed case": (15, lambda: chance.choice(cases)(" ".join(chance.choice(names)))),
        "Name, inflected": (
            15,
            lambda: chance.choice(names)[1] + chance.choice(["'s", "s", "ian", "ism"]),
        ),
        "Name, partial": (
            15,
            lambda: chance.choice([str, str.lower])(chance.choice(chance.choice(names))),
        ),
        "Phrase, changed case": (12, lambda: phrase(chance.choice(english).reference).upper()),
        "Phrase, inflected": (13, lambda: inflected(phrase(chance.choice(facts)))),
        "Chinese, the pun's answer": (15, lambda: chance.choice(readings)),
        "Chinese, a clause": (15, lambda: clause(chance.choice(chinese))),
    }
    known = {meme.id for meme in chinese}
    splits = ("adapt", "test")
    readings = [r["reading"] for s in splits for r in rows(f"punmemecn/{s}") if r["id"] in known]
    return [
        (kind, chance.choice(FRAMES).format(make()))
        for kind, (count, make) in makers.items()
        for _ in range(count)
    ]


def measure(split: str, verbose: bool = False) -> tuple[Counter[str], Counter[str], float]:
    """Leaks caught and planted by kind, and the percentage of sound rules that pass."""
    # The screen was changed after its mistakes on the first 100 test rows had been read.
    first = 100 if split == "test" else 0
    english, chinese = (
        read_dataset(folder() / name / f"{split}.jsonl").memes[first : first + 100]
        for name in ("memeintent", "punmemecn")
    )
    examples = [
        Example(task=Task(id=m.id, content=[], words=m.text), reference=full_reference(m))
        for m in (*english, *chinese)
    ]
    general = "\n".join([Explain.purpose, VOCABULARY, *to_files(load_guides()).values()])
    known = KnownAnswers(examples, general)
    leaks = planted(english, chinese)
    lines = Path(__file__).with_name("sound_rules.txt").read_text(encoding="utf-8").splitlines()
    sound = lines[200:] if split == "test" else lines[:200]
    if verbose:
        print(*(f"Missed: {rule}" for _, rule in leaks if not known.found_in(rule)), sep="\n")
        print(
            *(f"Refused for {known.found_in(r)!r}: {r}" for r in sound if known.found_in(r)),
            sep="\n",
        )
    caught = Counter(kind for kind, rule in leaks if known.found_in(rule))
    return (
        caught,
        Counter(kind for kind, _ in leaks),
        100 * fmean(not known.found_in(r) for r in sound),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=("adapt", "test"), default="test")
    parser.add_argument("--verbose", action="store_true", help="print the mistakes")
    given = parser.parse_args()
    caught, total, passed = measure(given.split, given.verbose)
    for kind in total:
        print(f"{kind}: {caught[kind]} of {total[kind]}")
    print(f"Leaks caught: {caught.total()} of {total.total()}. Sound rules passed: {passed:g}%.")


if __name__ == "__main__":
    main()
