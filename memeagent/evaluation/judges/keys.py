"""The keys judge: whether an answer holds each character's name and fact. It calls no model."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from memeagent.datasets import Meme
from memeagent.datasets.records import Keys
from memeagent.evaluation import FULL_MARKS
from memeagent.intervals import summarise
from memeagent.models.defaults import KEYS
from tracebuilder.traces import Example, Verdict

_PARTS = ("name", "fact", "both")
_POINTS = FULL_MARKS / len(_PARTS)


class KeysJudge:
    """A judge that reads the keys of the meme in an example's `rubric`, which no prompt holds."""

    name = KEYS
    parts = _PARTS
    is_proxy = False

    async def __call__(self, example: Example, answer: str) -> Verdict:
        return keys_verdict(example.rubric, answer)


def keys_verdict(meme: Meme, answer: str) -> Verdict:
    names, facts = _missing(meme.name_keys, answer), _missing(meme.fact_keys, answer)
    said = [_told("name", names, len(meme.name_keys)), _told("fact", facts, len(meme.fact_keys))]
    if facts:
        said.append("That is the fact on which the joke turns, in the very words of its source.")
    found = {"name": not names, "fact": not facts, "both": not names and not facts}
    scores = {part: _POINTS if is_found else 0 for part, is_found in found.items()}
    return Verdict(scores=scores, feedback=" ".join(said))


def _missing(keys: Keys, answer: str) -> int:
    """Return the number of characters for which the answer has none of the spellings."""
    folded = answer.casefold()
    return sum(1 for spellings in keys if not any(key.casefold() in folded for key in spellings))


def _told(part: str, missing: int, characters: int) -> str:
    if not missing:
        return f"The {part} is right."
    whose = f" for {missing} of {characters} characters" if characters > 1 else ""
    return f"The {part} is missing{whose}."


def summarise_keys(rows: Sequence[dict[str, float] | None]) -> dict[str, Any]:
    """Return the usual figures, and under `keys` the share of scored memes that have each part."""
    scored = [row for row in rows if row]
    shares = {
        part: round(fmean(row[part] for row in scored) / _POINTS, 3) if scored else None
        for part in _PARTS
    }
    return {**summarise(rows), "keys": shares}
