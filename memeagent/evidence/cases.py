"""Memes with graded sentences, and the pairs that are derived from background statements."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import regex

from memeagent.evidence.overlap import clean
from tracebuilder.runtime.errors import SetupError


@dataclass(frozen=True)
class GradedMeme:
    """A meme with its words, and the sentences that are graded as evidence for it."""

    image: Path
    words: str
    sentences: tuple[str, ...]
    grades: tuple[int, ...]
    """The grade of each sentence. 0 means not relevant."""


@dataclass(frozen=True)
class Evidence:
    """The cases that were read from one file."""

    path: Path
    cases: Sequence[GradedMeme]
    derived: bool
    """Whether the cases hold only their own background, and `pairs` adds what is not relevant."""
    problems: Sequence[str] = ()
    """One message for each row that was left out."""

    def pairs(self, negatives: int = 1, seed: int = 0) -> Sequence[GradedMeme]:
        """Return the graded cases. Derived data gains `negatives` false statements per true one.

        The false ones are drawn uniformly from the other memes' statements, repeats included. So a
        statement is as likely to be false as true, and says nothing by itself.
        """
        if not self.derived:
            return self.cases
        pool = [(text, wording(text)) for case in self.cases for text in case.sentences]
        uses = Counter(key for _, key in pool)
        generator = random.Random(seed)
        cases = []
        for case in self.cases:
            own = set(map(wording, case.sentences))
            wanted = negatives * len(case.sentences)
            drawn = generator.sample(pool, min(len(pool), wanted + sum(uses[key] for key in own)))
            others = [text for text, key in drawn if key not in own][:wanted]
            kept = case.sentences[: len(others)]
            if kept:
                grades = (1,) * len(kept) + (0,) * len(others)
                cases.append(replace(case, sentences=(*kept, *others), grades=grades))
        if not cases:
            raise SetupError(
                f"{self.path} has too few memes with different background to derive pairs from. "
                "Add more memes."
            )
        return cases

    def hold_out(self) -> tuple["Evidence", "Evidence"]:
        """Split the cases into four fifths and one fifth, with each picture on one side only."""
        pictures = list(dict.fromkeys(case.image for case in self.cases))
        fewest = 2 if self.derived else 1
        if len(pictures) < 2 * fewest:
            raise SetupError(
                f"{self.path} has too few memes to keep some back for tuning. "
                f"Give at least {2 * fewest}, or add --validation."
            )
        held = set(random.Random(0).sample(pictures, max(fewest, len(pictures) // 5)))
        return (
            replace(self, cases=[case for case in self.cases if case.image not in held]),
            replace(self, cases=[case for case in self.cases if case.image in held]),
        )


def wording(text: str) -> str:
    """Return a key for a statement that ignores its case, spacing and punctuation."""
    return regex.sub(r"[\p{P}\s\u200c\u200d]+", "", clean(text).casefold())
