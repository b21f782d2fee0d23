"""Asking the model for a ruling on a meme, which is the last step of every detection method."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from langchain_core.messages import AIMessage
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from memeagent.agent.answers import Lines
from memeagent.agent.job import PROMPTS, Job
from memeagent.detection.policies import Policy
from memeagent.models.local.embedded import SENTENCE_END
from tracebuilder.runtime.chat import Blocks, bounded, json_objects, json_schema_of, user_message
from tracebuilder.runtime.errors import ReplyError
from tracebuilder.runtime.prompts import clip

Notes = Mapping[str, Sequence[str]]
"""What the model is told beside the meme, as lines under headings."""


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _percentage(value: Any) -> Any:
    return 100 * value if isinstance(value, float) and 0 < value <= 1 else value


class BareRuling(BaseModel, title="Verdict"):
    reason: str
    rule: Annotated[str, BeforeValidator(str)] = bounded("", characters=200)
    verdict: Annotated[Literal["yes", "no", "unsure"], BeforeValidator(_lower)]
    probability: Annotated[float, Field(ge=0, le=100), BeforeValidator(_percentage)] = 50


class _RulingForm(BaseModel):
    reason: str = Field(min_length=1, max_length=600)
    rule: str = Field(max_length=200)
    verdict: Literal["yes", "no", "unsure"]
    probability: int = Field(ge=0, le=100)
    sources: list[Annotated[str, Field(max_length=120)]] = Field(max_length=8)


RULING_FORM = json_schema_of(_RulingForm)["schema"]
"""The JSON schema of a `Ruling`, with the length limits that a grammar needs."""


class Ruling(BareRuling):
    """A model's decision on a meme, with the sources that it relied on."""

    sources: Lines | None = None

    @property
    def label(self) -> int | None:
        return {"yes": 1, "no": 0}.get(self.verdict)

    @property
    def score(self) -> float | None:
        """The probability of yes, from 0 to 1, or None if the model is unsure.

        It is kept on the verdict's side of a half, so that sorting by it agrees with the verdicts.
        """
        if self.label is None:
            return None
        share = self.probability / 100
        return round(max(share, 0.501) if self.label else min(share, 0.499), 4)


def parse_ruling(text: str) -> Ruling:
    """Read a ruling from JSON, or from text that opens with it. A later "yes" does not count."""
    for value in json_objects(text):
        try:
            return Ruling.model_validate({k: v for k, v in value.items() if v is not None})
        except ValidationError:
            continue
    if opening := re.match(r"\W*(yes|no|unsure)\s*(?:[.,:;*\n–—-]+|$)(.*)", text, re.I | re.S):
        return Ruling.model_validate({"verdict": opening[1], "reason": opening[2].strip()})
    raise ReplyError(f"The answer holds no verdict: {clip(text, 80)!r}")


async def rule(
    job: Job, policy: Policy, notes: Notes, *, shown: Blocks | None = None, guided: bool = False
) -> Ruling:
    """Ask the model for its ruling. It gets the packaged guides only if `guided`."""
    if shown is not None and (post := job.meme.request.post_text):
        notes = {"The text of the post around the meme": [post], **notes}
    guide = job.guides_for(()).prompt(()) if guided or job.agent.has_own_guides else ""
    values: dict[str, Any] = {"policy": policy, "notes": notes, "guide": guide}
    if not job.profile.word_odds:
        reply = await job.ask(BareRuling, "ruling", shown=shown, short=False, **values)
        return Ruling(**reply.model_dump())
    # A small model's written numbers mean nothing, but its odds for the next word do.
    words = job.words_not_shown if shown is None else job.words
    prompt = PROMPTS.render("ruling", words=words, short=True, **values)
    asked = user_message(prompt, job.shown if shown is None else shown)
    odds = json.loads((await job.model.reply([asked], odds_of=["Yes", "No"])).text)
    verdict = "Yes" if odds["Yes"] > odds["No"] else "No"
    begun = AIMessage(f"{verdict}, because")
    because = await job.model.reply([asked, begun], max_tokens=48, until=SENTENCE_END)
    return Ruling.model_validate(
        {
            "reason": begun.text + because.text,
            "verdict": verdict,
            "probability": f"{100 * odds['Yes']:.2f}",
        }
    )
