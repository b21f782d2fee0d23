"""Why a rollout failed: its evidence was not found, was not used, or is not available."""

import re
from collections.abc import Sequence

from pydantic import BaseModel

from tracebuilder.groups import Attempt, Cause, Diagnosis
from tracebuilder.quotes import is_quoted_from, is_telling
from tracebuilder.runtime.chat import Blocks, Model, ask, bounded
from tracebuilder.runtime.errors import CallFailed, ReplyError
from tracebuilder.runtime.prompts import Prompts, clip
from tracebuilder.traces import Example, Step, Trace
from tracebuilder.words import mentions, names_in, stems, telling_words

_PROMPTS = Prompts("tracebuilder")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")
_NUMBER = re.compile(r"\d+")
_RUN = 4
"""So many words in a row, shared with the reference, are no accident."""
_QUOTES = 3


class Finding(BaseModel):
    reason: str = bounded("", characters=240)
    quotes: list[str] = bounded([], items=_QUOTES, characters=240)
    cause: Cause


async def diagnose(
    model: Model, example: Example, failure: Attempt, shown: Blocks = ()
) -> Diagnosis:
    """Return the cause of a judged failure. The model is asked only where code cannot tell.

    `shown` are the task's pictures, where both the agent and this model can see them.
    """
    assert failure.trace
    trace = failure.trace
    if not trace.answer.strip():
        return Diagnosis(cause="not used", reason="The agent gave no usable answer.")
    if quotes := _unused_evidence(example, trace):
        reason = "Its own results held what the answer lacks."
        return Diagnosis(cause="not used", reason=reason, quotes=quotes)
    prompt = _PROMPTS.render("diagnose", example=example, failure=failure, steps=trace.steps)
    try:
        found = await ask(model, Finding, prompt, shown=shown)
    except CallFailed as error:
        if shown and not isinstance(error, ReplyError):  # A provider may decline a picture.
            return await diagnose(model, example, failure)
        return Diagnosis(cause="not found", failure=error.note)
    results = _results(trace.steps)
    real = [q for q in found.quotes if is_telling(q) and is_quoted_from(q, "\n".join(results))]
    return Diagnosis(cause=found.cause, reason=found.reason, quotes=tuple(real[:_QUOTES]))


def good_steps(example: Example, trace: Trace) -> Sequence[Step]:
    """Return the steps up to the last that found a further name of the task or the reference.

    Those that were made for the agent before it began are always among them.
    """
    wanted, last = {*names_in(f"{example.task.text}\n{example.reference}").values()}, 0
    for number, step in enumerate(trace.steps, 1):
        found = {name for name in wanted if not step.failed and mentions(step.result, name)}
        if found or not step.round:
            last, wanted = number, wanted - found
    return trace.steps[:last]


def _results(steps: Sequence[Step]) -> list[str]:
    return [step.result for step in steps if not step.failed]


def _unused_evidence(example: Example, trace: Trace) -> tuple[str, ...]:
    """Return the sentences of the results that hold what the answer lacks, if they hold it all.

    What an answer lacks is known for the reference's names and numbers, and for its phrases that a
    result has.
    """
    results, said = "\n".join(_results(trace.steps)), f"{example.task.text}\n{trace.answer}"
    names = [name for name in names_in(example.reference).values() if not mentions(said, name)]
    at_hand = _NUMBER.findall(f"{example.task.text}\n{results}")
    numbers = {*_NUMBER.findall(example.reference)}.difference(at_hand)
    if numbers or not all(mentions(results, name) for name in names):
        return ()
    phrases = _phrases(example.reference) - _phrases(said)
    lacking = telling_words(example.reference).keys() - {*stems(said)}

    def weight(sentence: str) -> int:
        shared = [run for run in _phrases(sentence) & phrases if lacking.intersection(run)]
        return len(shared) + sum(mentions(sentence, name) for name in names)

    weights = {one: weight(one) for one in _SENTENCE_END.split(results)}
    best = sorted(filter(weights.__getitem__, weights), key=lambda one: -weights[one])
    return tuple(clip(sentence, 300) for sentence in best[:_QUOTES])


def _phrases(text: str) -> set[tuple[str, ...]]:
    words = stems(text)
    return {tuple(words[start : start + _RUN]) for start in range(len(words) - _RUN + 1)}
