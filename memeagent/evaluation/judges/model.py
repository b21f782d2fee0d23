"""The paper's judge: a model that gives an explanation three scores of 0 to 5."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, Field

from memeagent.agent.job import PROMPTS
from memeagent.datasets import Meme
from memeagent.evaluation.judges.checklist import judge_checklist
from tracebuilder.runtime.chat import Model, ask, bounded
from tracebuilder.traces import Example, Verdict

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
    """A model as the judge. It reads only text, so any language model will do.

    A meme that has a checklist is judged by that instead.
    """

    name: str
    model: Model
    parts = ("character", "story", "comprehension")
    is_proxy = False

    async def __call__(self, example: Example, answer: str) -> Verdict:
        words, reference = example.task.words, example.reference
        if isinstance(meme := example.rubric, Meme) and meme.checklist:
            return await judge_checklist(self.model, meme, words, answer)
        prompt = PROMPTS.render("judge", words=words, reference=reference, answer=answer)
        reply = (await ask(self.model, Scores, prompt)).model_dump()
        reasons = (
            f"{part.title()} {reply[part]}/5: {reply[f'{part}_reason']}".strip(": ")
            for part in self.parts
        )
        scores = {part: reply[part] for part in self.parts}
        return Verdict(scores=scores, feedback=" ".join(reasons))
