"""The meme judge: three scores of 0 to 5 against the reference."""

from dataclasses import dataclass
from typing import Annotated

from langchain_core.language_models import BaseChatModel
from pydantic import BaseModel, Field

from tracebuilder.asking import ask, bounded
from tracebuilder.prompting import Prompts
from tracebuilder.records import Example, Verdict

PARTS = ("character", "story", "comprehension")
FULL_MARKS = 15

_PROMPTS = Prompts("memeagent")
Points = Annotated[int, Field(ge=0, le=5)]


class Scores(BaseModel):
    character_reason: str = bounded("", characters=200)
    character: Points
    story_reason: str = bounded("", characters=200)
    story: Points
    comprehension_reason: str = bounded("", characters=200)
    comprehension: Points


@dataclass(frozen=True)
class ModelJudge:
    """It reads text only, so any language model can be the judge."""

    model: BaseChatModel

    async def __call__(self, example: Example, answer: str) -> Verdict:
        prompt = _PROMPTS.render(
            "judge", words=example.task.words, reference=example.reference, answer=answer
        )
        reply = (await ask(self.model, Scores, prompt)).model_dump()
        reasons = (f"{p.title()} {reply[p]}/5: {reply[f'{p}_reason']}".strip(": ") for p in PARTS)
        return Verdict(scores={part: reply[part] for part in PARTS}, feedback=" ".join(reasons))
