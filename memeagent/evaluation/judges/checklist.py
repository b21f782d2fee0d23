"""Judging an answer by its row's checklist, and the scores that follow from the items."""

from collections.abc import Sequence
from statistics import fmean

from pydantic import BaseModel, Field

from memeagent.agent.job import PROMPTS
from memeagent.datasets import Meme
from memeagent.datasets.records import Item
from memeagent.evaluation import FULL_MARKS
from memeagent.references import full_reference
from tracebuilder.runtime.chat import Model, ask, bounded
from tracebuilder.runtime.errors import ReplyError
from tracebuilder.traces import Verdict

OVERALL = ("checklist_score", "overall_correctness", "complete_vikr", "item_share")

_NOT_NEEDED = "visual"
"""The dimension that an answer may fail and still be correct overall."""
_FOR_CORRECTNESS = 10
"""The points for being correct overall, which are the default pass mark. Items earn the rest."""


class Decision(BaseModel):
    item: int
    reason: str = bounded("", characters=160)
    passed: bool | None


class Checklist(BaseModel):
    items: list[Decision]


class ChecklistVerdict(Verdict):
    passed: tuple[bool, ...] = Field(exclude=True)
    """Whether each item passed, in the checklist's order."""


async def judge_checklist(model: Model, meme: Meme, words: str, answer: str) -> ChecklistVerdict:
    """Have a model pass or fail every item.

    Raises:
        ReplyError: Some item was not decided, even when the model was asked again.
    """
    numbers = range(1, len(meme.checklist) + 1)
    faults: list[str | None] = []

    def check(reply: Checklist) -> str | None:
        faults.append(_fault(reply, numbers))
        return faults[-1]

    prompt = PROMPTS.render(
        "checklist",
        words=words,
        reference=full_reference(meme.model_copy(update={"checklist": ()})).strip(),
        items="\n".join(f"{n}. {item}" for n, item in enumerate(meme.checklist, 1)),
        count=len(numbers),
        answer=answer,
    )
    try:
        reply = await ask(model, Checklist, prompt, check=check)
    except ReplyError:
        if not faults:
            raise
        raise ReplyError(
            f"The judge answered the checklist only in part: {faults[-1]}. "
            "If that happens often, name a stronger --judge-model."
        ) from None
    passed = {decision.item for decision in reply.items if decision.passed}
    return checklist_verdict(meme.checklist, [number in passed for number in numbers])


def _fault(reply: Checklist, numbers: range) -> str | None:
    decisions = {(decision.item, decision.passed) for decision in reply.items}
    # An item that was both passed and failed is not decided either.
    undecided = [n for n in numbers if ((n, True) in decisions) == ((n, False) in decisions)]
    if undecided:
        return f"of the items 1 to {len(numbers)}, it left out {', '.join(map(str, undecided))}"
    return None


def checklist_verdict(items: Sequence[Item], passed: Sequence[bool]) -> ChecklistVerdict:
    """Return a verdict out of the usual full marks, with the failed items as its feedback."""
    scores = checklist_scores(items, passed)
    points = _FOR_CORRECTNESS * scores["overall_correctness"]
    points += (FULL_MARKS - _FOR_CORRECTNESS) * scores["item_share"]
    failed = [item for item, is_passed in zip(items, passed, strict=True) if not is_passed]
    # Long feedback is cut at its end, so the items that decide correctness come first.
    failed.sort(key=lambda item: item.dimension == _NOT_NEEDED)
    heading = f"Failed {len(failed)} of {len(items)} items:" if failed else "Every item passed."
    return ChecklistVerdict(
        scores={"checklist": round(points, 3)},
        feedback="\n".join([heading, *map(str, failed)]),
        passed=tuple(passed),
    )


def checklist_scores(items: Sequence[Item], passed: Sequence[bool]) -> dict[str, float]:
    """Return 1 or 0 for each dimension, which needs all its items, and the scores over them."""
    dimensions: dict[str, bool] = {}
    for item, is_passed in zip(items, passed, strict=True):
        dimensions[item.dimension] = dimensions.get(item.dimension, True) and is_passed
    needed = [is_passed for name, is_passed in dimensions.items() if name != _NOT_NEEDED]
    overall = (sum(dimensions.values()), all(needed or passed), all(passed), fmean(passed))
    scores = (*dimensions.items(), *zip(OVERALL, overall, strict=True))
    return {name: float(score) for name, score in scores}
