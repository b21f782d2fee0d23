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
class Case:
    image: Path
    words: str
    sentences: tuple[str, ...]
    grades: tuple[int, ...]
    """One for each sentence. 0 is not relevant."""


@dataclass(frozen=True)
class Evidence:
    path: Path
    cases: Sequence[Case]
    derived: bool
    """Whether the cases hold only their own background, and `pairs` adds what is not relevant."""
    problems: Sequence[str] = ()
    """One message for each row that was left out."""

    def pairs(self, negatives: int = 1, seed: int = 0) -> Sequence[Case]:
        """The graded cases. Derived data gets that many negatives for each true statement.

        They are drawn uniformly from the other memes' statements, repeats included, so that a
        statement is as likely on one side as on the other and says nothing by itself.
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
        """Four fifths and one fifth. All the cases of a picture stay on one side."""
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
    """The same for statements that differ only in case, spacing or punctuation."""
    return regex.sub(r"[\p{P}\s\u200c\u200d]+", "", clean(text).casefold())
