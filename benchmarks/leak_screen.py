"""The leak screen's code step alone: planted leaks caught, and sound rules passed.

Leaks are cut from the references by rules that share nothing with the screen. Names are those of
the library's `person` entries. sound_rules.txt was written by a model that had not seen the screen
or the data: its first 200 rules are for tuning, and its last 100 are held out with `test`.
Each draw takes 100 memes of each language at random, and plants 100 leaks.
"""

import argparse
import random
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from benchmarks.data import folder, rows
from guides.format import to_files
from guides.run.leaks import KnownAnswers, copied_words
from memeagent.datasets import Meme, read_dataset
from memeagent.learning.adapt import VOCABULARY
from memeagent.learning.skills import Explaining
from memeagent.references import full_reference
from memeagent.starting_guides import load_guides
from tracebuilder.traces import Example, Task

SETS = ("memeintent", "punmemecn")
BATCH = 10
SPLITS = {"adapt": ("adapt", "validation"), "test": ("test",)}
FRAMES = (
    "When a meme mentions {}, search for that first.",
    "{} is usually the key to the joke.",
    "Check whether the caption is about {} before you answer.",
    "遇到{}时，先搜索再回答。",
)


def people(memes: list[Meme]) -> list[tuple[list[str], Meme]]:
    """Return well-known people's names, each with a meme whose reference has the name."""
    titles = (row["title"].split() for row in rows("library/entries") if row["kind"] == "person")
    found = (
        (name, next((m for m in memes if " ".join(name) in full_reference(m)), None))
        for name in titles
    )
    return [(name, meme) for name, meme in found if meme and len(name) == 2]


def planted(
    english: list[Meme], chinese: list[Meme], chance: random.Random
) -> list[tuple[str, str, Meme]]:
    """Return each leak's kind, the rule that holds it, and the meme that it is from."""

    def phrase(text: str) -> str:
        words = re.sub(r"(?i)^the meme ", "", text).split()
        start = chance.randint(0, max(0, len(words) - 7))
        return " ".join(words[start : start + 7])

    def inflected(text: str) -> str:
        return " ".join(w[:-1] if len(w) > 4 and w.endswith("s") else w for w in text.split())

    every = (row for split in SPLITS.values() for one in split for row in rows(f"punmemecn/{one}"))
    reading = {row["id"]: row["reading"] for row in every}
    names, cases = people(english), (str.lower, str.upper, str.swapcase)
    references = [(meme.reference, meme) for meme in english]
    facts = [(fact, meme) for meme in english for fact in meme.background]
    clauses = [(max(re.split(r"[，。\n]", m.reference)[:3], key=len), m) for m in chinese]
    makers = {
        "Name, changed case": (15, names, lambda name: chance.choice(cases)(" ".join(name))),
        "Name, inflected": (
            15,
            names,
            lambda name: name[1] + chance.choice(["'s", "s", "ian", "ism"]),
        ),
        "Name, partial": (
            15,
            names,
            lambda name: chance.choice([str, str.lower])(chance.choice(name)),
        ),
        "Phrase, changed case": (12, references, lambda text: phrase(text).upper()),
        "Phrase, inflected": (13, facts, lambda text: inflected(phrase(text))),
        "Chinese, the pun's answer": (15, [(reading[m.id], m) for m in chinese], str),
        "Chinese, a clause": (15, clauses, str),
    }
    return [
        (kind, chance.choice(FRAMES).format(make(text)), meme)
        for kind, (count, pool, make) in makers.items()
        for text, meme in chance.choices(pool, k=count)
    ]


@cache
def memes(name: str, split: str) -> list[Meme]:
    found = [read_dataset(folder() / name / f"{one}.jsonl").memes for one in SPLITS[split]]
    return [meme for part in found for meme in part]


def example(meme: Meme) -> Example:
    return Example(
        task=Task(id=meme.id, content=[], words=meme.text), reference=full_reference(meme)
    )


def screen_for(some: list[Meme], chance: random.Random) -> Callable[..., str]:
    """Return the leak screen's code step for these memes, as a function of a rule.

    A rule's author is taken to have read a batch of ten, which holds any meme that it leaks from.
    """
    general = "\n".join([Explaining.purpose, VOCABULARY, *to_files(load_guides()).values()])
    known = KnownAnswers([*map(example, some)], general)

    def screen(rule: str, *source: Meme) -> str:
        batch = [*source, *chance.sample(some, BATCH - len(source))]
        return ", ".join(copied_words(rule, known, [*map(example, batch)]))

    return screen


def refused(screen: Callable[..., str], split: str) -> list[tuple[str, str]]:
    """Return the sound rules that are taken for leaks, each after the words that were blamed."""
    lines = Path(__file__).with_name("sound_rules.txt").read_text(encoding="utf-8").splitlines()
    sound = lines[200:] if split == "test" else lines[:200]
    return [(blamed, rule) for rule in sound if (blamed := screen(rule))]


def draw(split: str, seed: int) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """Return the missed leaks, each after its kind, and the sound rules that were refused."""
    chance = random.Random(seed)
    english, chinese = (chance.sample(memes(name, split), 100) for name in SETS)
    leaks, screen = planted(english, chinese, chance), screen_for([*english, *chinese], chance)
    missed = [(kind, rule) for kind, rule, source in leaks if not screen(rule, source)]
    return missed, refused(screen, split)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=list(SPLITS), default="test")
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--verbose", action="store_true", help="print the mistakes")
    given = parser.parse_args()
    sound = 100 if given.split == "test" else 200
    mistakes = []
    print(f"| References | Leaks caught of 100 | Sound rules passed of {sound} |\n|---|--:|--:|")
    for seed in range(1, given.draws + 1):
        missed, wrongly = draw(given.split, seed)
        print(f"| Draw {seed} | {100 - len(missed)} | {sound - len(wrongly)} |", flush=True)
        mistakes += [*missed, *wrongly]
    every = [meme for name in SETS for meme in memes(name, given.split)]
    wrongly = refused(screen_for(every, random.Random(0)), given.split)
    print(f"| All {len(every):,} | | {sound - len(wrongly)} |")
    for about, rule in dict.fromkeys([*mistakes, *wrongly] if given.verbose else ()):
        print(f"{about}: {rule}")


if __name__ == "__main__":
    main()
