"""A caller's judge for `learn`: a chat model, or a function."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, SupportsFloat

from langchain_core.language_models import BaseChatModel
from pydantic import BaseModel, Field

from tracebuilder.runtime.chat import ask, bounded
from tracebuilder.runtime.errors import ReplyError, SetupError
from tracebuilder.runtime.journal import next_key
from tracebuilder.runtime.meter import Meter
from tracebuilder.runtime.prompts import Prompts
from tracebuilder.traces import Example, Judge, Verdict

Score = float | tuple[float, str] | None
"""From 0 to 1, optionally with feedback for the curator. None leaves the answer unscored."""
JudgeFunction = Callable[[str, str, str], Score | Awaitable[Score]]
"""Given the question, the answer and the reference."""


_PROMPTS = Prompts("memeagent")


class Grade(BaseModel):
    reason: str = bounded("", characters=300)
    score: int = Field(ge=0, le=10)


def _scored(given: object) -> dict[str, Any]:
    score, feedback = given if isinstance(given, tuple) and len(given) == 2 else (given, "")
    if score is not None and not (isinstance(score, SupportsFloat) and 0 <= float(score) <= 1):
        raise SetupError(
            f"The judge gave {given!r}. Return a score from 0 to 1, or (score, feedback)."
        )
    return {"score": None if score is None else float(score), "feedback": str(feedback or "")}


def as_judge(judge: JudgeFunction | BaseChatModel | None, meter: Meter) -> Judge:
    async def by_model(example: Example, answer: str) -> Verdict:
        assert isinstance(judge, BaseChatModel)
        prompt = _PROMPTS.render("grade", example=example, answer=answer)
        grade = await ask(meter.model("judge", judge), Grade, prompt)
        return Verdict(scores={"score": grade.score / 10}, feedback=grade.reason)

    async def by_function(example: Example, answer: str) -> Verdict:
        assert judge and not isinstance(judge, BaseChatModel) and meter.journal
        # The function may itself ask a model, so its verdicts are journalled like any call.
        key = next_key("judge", answer)
        if (stored := meter.journal.get(key)) is None:
            # In a thread, or a judge that waits for a server would hold up every rollout.
            given = await asyncio.to_thread(judge, example.task.words, answer, example.reference)
            stored = _scored(await given if inspect.isawaitable(given) else given)
            meter.journal.put(key, stored)
        if stored["score"] is None:
            raise ReplyError("The judge gave no score.")
        return Verdict(scores={"score": stored["score"]}, feedback=stored["feedback"])

    return by_model if isinstance(judge, BaseChatModel) else by_function
