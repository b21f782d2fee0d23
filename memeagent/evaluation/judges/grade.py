"""A model that grades the answer to any question, for `learn`."""

from dataclasses import dataclass

from pydantic import BaseModel, Field

from memeagent.agent.job import PROMPTS
from tracebuilder.runtime.chat import Model, ask, bounded
from tracebuilder.traces import Example, Verdict


class Grade(BaseModel):
    reason: str = bounded("", characters=300)
    score: int = Field(ge=0, le=10)


@dataclass(frozen=True)
class GradeJudge:
    """A judge whose one score runs from 0 to 1."""

    name: str
    model: Model
    parts = ("score",)
    is_proxy = False

    async def __call__(self, example: Example, answer: str) -> Verdict:
        grade = await ask(
            self.model, Grade, PROMPTS.render("grade", example=example, answer=answer)
        )
        return Verdict(scores={"score": grade.score / 10}, feedback=grade.reason)
