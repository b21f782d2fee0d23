"""A caller's own function as the judge of `learn`."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, SupportsFloat

from tracebuilder.runtime.errors import ReplyError, SetupError
from tracebuilder.runtime.journal import next_key
from tracebuilder.runtime.meter import Meter
from tracebuilder.traces import Example, Verdict

Score = float | tuple[float, str] | None
"""A score from 0 to 1, optionally with feedback for the curator. None leaves it unscored."""
JudgeFunction = Callable[[str, str, str], Score | Awaitable[Score]]
"""A function of the question, the answer and the reference."""


@dataclass(frozen=True)
class FunctionJudge:
    """A judge whose verdicts are journalled like calls, since the function may ask a model."""

    name: str
    function: JudgeFunction
    meter: Meter
    code: str = ""
    """A digest of the function. A verdict that other code gave is not replayed."""
    parts = ("score",)
    is_proxy = False

    async def __call__(self, example: Example, answer: str) -> Verdict:
        journal, key = self.meter.journal, next_key("judge", answer)
        assert journal
        stored = journal.get(key)
        if stored is None or stored.get("code", self.code) != self.code:
            # It runs in a thread, or a judge that waits for a server would hold up every rollout.
            question, reference = example.task.words, example.reference
            given = await asyncio.to_thread(self.function, question, answer, reference)
            stored = _checked(await given if inspect.isawaitable(given) else given)
            journal.put(key, stored | {"code": self.code})
        if stored["score"] is None:
            raise ReplyError("The judge gave no score.")
        return Verdict(scores={"score": stored["score"]}, feedback=stored["feedback"])


def _checked(given: object) -> dict[str, Any]:
    score, feedback = given if isinstance(given, tuple) and len(given) == 2 else (given, "")
    if score is not None and not (isinstance(score, SupportsFloat) and 0 <= float(score) <= 1):
        raise SetupError(
            f"The judge gave {given!r}. Return a score from 0 to 1, or (score, feedback)."
        )
    return {"score": None if score is None else float(score), "feedback": str(feedback or "")}
