"""The keys judge: whether an answer holds each character's name and fact. It calls no model."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from memeagent.datasets import Meme
from memeagent.datasets.records import Keys
from memeagent.scoring import intervals
from memeagent.scoring.judge import FULL_MARKS
from tracebuilder.records import Example, Judge, Verdict

PARTS = ("name", "fact", "both")
_POINTS = FULL_MARKS / len(PARTS)


def judge_for(memes: Sequence[Meme]) -> Judge:
    """The keys stay in here. No example, prompt or stored trace holds them."""
    by_id = {meme.id: meme for meme in memes}

    async def judge(example: Example, answer: str) -> Verdict:
        return verdict(by_id[example.id], answer)

    return judge


def verdict(meme: Meme, answer: str) -> Verdict:
    names, facts = _missing(meme.name_keys, answer), _missing(meme.fact_keys, answer)
    said = [_told("name", names, len(meme.name_keys)), _told("fact", facts, len(meme.fact_keys))]
    if facts:
        said.append("That is the fact on which the joke turns, in the very words of its source.")
    found = (not names, not facts, not names and not facts)
    return Verdict(
        scores={part: _POINTS * is_found for part, is_found in zip(PARTS, found, strict=True)},
        feedback=" ".join(said),
    )


def _missing(keys: Keys, answer: str) -> int:
    folded = answer.casefold()
    return sum(not any(key.casefold() in folded for key in spellings) for spellings in keys)


def _told(part: str, missing: int, characters: int) -> str:
    if not missing:
        return f"The {part} is right."
    whose = f" for {missing} of {characters} characters" if characters > 1 else ""
    return f"The {part} is missing{whose}."


def summarise(rows: Sequence[dict[str, float] | None]) -> dict[str, Any]:
    """The usual figures, and under `keys` the share of the scored memes that have each part."""
    scored = [row for row in rows if row]
    shares = {
        part: round(fmean(row[part] for row in scored) / _POINTS, 3) if scored else None
        for part in PARTS
    }
    return {**intervals.summarise(rows), "keys": shares}
