"""Who scores an explanation: a model, the keys in the data, or the similarity proxy."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Annotated, Any

from langchain_core.language_models import BaseChatModel
from pydantic import BaseModel, Field

from memeagent.datasets import Meme
from memeagent.datasets.records import Keys
from memeagent.evaluation import FULL_MARKS, similarity
from memeagent.explanation.agent import PROMPTS
from memeagent.intervals import summarise
from memeagent.models.roles import Choice, Roles
from memeagent.settings import Role
from tooling.embedders import sentence_encoder
from tracebuilder.runtime.chat import ask, bounded, stated_picture_limit
from tracebuilder.runtime.meter import Meter
from tracebuilder.traces import Example, Judge, Verdict
from tracebuilder.verifier import ModelVerifier, Verifier

PARTS = ("character", "story", "comprehension")

log = logging.getLogger(__name__)
Points = Annotated[int, Field(ge=0, le=5)]

_KEY_PARTS = ("name", "fact", "both")
_KEY_POINTS = FULL_MARKS / len(_KEY_PARTS)


@dataclass(frozen=True)
class Grader:
    """A judge or a verifier. It has no model where code plays the role."""

    choice: Choice
    model: BaseChatModel | None

    @classmethod
    async def open(cls, roles: Roles, choice: Choice, role: Role) -> "Grader":
        if choice.proxy:
            sentence_encoder()  # Says now if the extra is missing.
        by_code = choice.proxy or choice.by_keys
        return cls(choice, None if by_code else await roles.model(choice, role, temperature=0))

    def judge(self, memes: Sequence[Meme], meter: Meter, role: str = "judge") -> Judge:
        if self.model:
            return partial(model_verdict, meter.model(role, self.model))
        # The keys stay in here. No example, prompt or stored trace holds them.
        by_id = {meme.id: meme for meme in memes}

        async def by_keys(example: Example, answer: str) -> Verdict:
            return keys_verdict(by_id[example.id], answer)

        return by_keys if self.choice.by_keys else similarity.judge

    def verifier(self, meter: Meter) -> Verifier:
        if not self.model:
            return similarity.verify
        return ModelVerifier(meter.model("verifier", self.model), stated_picture_limit(self.model))


def warn_about_proxy(memes: Sequence[Meme]) -> None:
    log.info("Scores come from a sentence-embedding proxy, which cannot tell right from wrong.")
    if unknown := [m for m in memes if not sentence_encoder().knows_script(m.reference)]:
        log.warning(
            "The proxy was not trained on the script of %d references, such as %s. "
            "Their scores mean nothing: name a --judge-model.",
            len(unknown),
            unknown[0].where,
        )


class Scores(BaseModel):
    character_reason: str = bounded("", characters=200)
    character: Points
    story_reason: str = bounded("", characters=200)
    story: Points
    comprehension_reason: str = bounded("", characters=200)
    comprehension: Points


async def model_verdict(model: BaseChatModel, example: Example, answer: str) -> Verdict:
    """Three scores of 0 to 5. It reads text only, so any language model can be the judge."""
    words, reference = example.task.words, example.reference
    prompt = PROMPTS.render("judge", words=words, reference=reference, answer=answer)
    reply = (await ask(model, Scores, prompt)).model_dump()
    reasons = (f"{p.title()} {reply[p]}/5: {reply[f'{p}_reason']}".strip(": ") for p in PARTS)
    return Verdict(scores={part: reply[part] for part in PARTS}, feedback=" ".join(reasons))


def keys_verdict(meme: Meme, answer: str) -> Verdict:
    """Whether an answer holds each character's name and fact. It calls no model."""
    names, facts = _missing(meme.name_keys, answer), _missing(meme.fact_keys, answer)
    said = [_told("name", names, len(meme.name_keys)), _told("fact", facts, len(meme.fact_keys))]
    if facts:
        said.append("That is the fact on which the joke turns, in the very words of its source.")
    found = (not names, not facts, not names and not facts)
    return Verdict(
        scores={
            part: _KEY_POINTS * is_found for part, is_found in zip(_KEY_PARTS, found, strict=True)
        },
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


def summarise_keys(rows: Sequence[dict[str, float] | None]) -> dict[str, Any]:
    """The usual figures, and under `keys` the share of the scored memes that have each part."""
    scored = [row for row in rows if row]
    shares = {
        part: round(fmean(row[part] for row in scored) / _KEY_POINTS, 3) if scored else None
        for part in _KEY_PARTS
    }
    return {**summarise(rows), "keys": shares}
