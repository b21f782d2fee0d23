"""The scores of a meme's explanation, from its keys."""

import re
from collections.abc import Sequence
from statistics import fmean

from benchmarks.gain.allowance import calls_in
from benchmarks.gain.results import Row
from memeagent.datasets import Meme
from memeagent.evaluation.judges.keys import KeysJudge, keys_verdict
from tracebuilder.traces import Example, Trace, Verdict

ANSWER_CHARACTERS = 400
"""How much of an answer is scored. Without a limit, copying every hit would pass."""


class CappedKeysJudge(KeysJudge):
    """The keys judge on an answer's start. It tells a learner when the cap has cost it points."""

    async def __call__(self, example: Example, answer: str) -> Verdict:
        verdict = keys_verdict(example.rubric, answer[:ANSWER_CHARACTERS])
        if verdict.total == keys_verdict(example.rubric, answer).total:
            return verdict
        told = f"{verdict.feedback} Only the first {ANSWER_CHARACTERS} characters are read."
        return verdict.model_copy(update={"feedback": told})


def scores(meme: Meme, trace: Trace, names: Sequence[str]) -> Row:
    """Return a meme's row. `names` are those of all the library's characters."""
    opening = trace.answer[:ANSWER_CHARACTERS]
    right = {key for spellings in meme.name_keys for key in spellings}
    longest_first = sorted({*names, *right}, key=len, reverse=True)
    first = re.search(rf"\b({'|'.join(map(re.escape, longest_first))})\b", opening)
    verdict = keys_verdict(meme, opening)
    in_results = keys_verdict(meme, "\n".join(step.result for step in trace.steps)).scores
    return {
        "points": verdict.total,
        "uncapped": keys_verdict(meme, trace.answer).total,
        "both": verdict.scores["both"] > 0,
        "first": bool(first and first[0] in right),
        "found": fmean(in_results[part] > 0 for part in ("name", "fact")),
        "calls": calls_in(trace.steps),
    }
