"""The rows that `eval` writes, for explanations or for verdicts, in one form for the page."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from memeagent.agent.agent import LABELS_FOR
from memeagent.evaluation.explanations import Scored
from tooling.tables import read_table
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.records import faults_in

_REMEDY = "Give a file that `memeagent eval --out` wrote."
_WORDS = {1: "Yes.", 0: "No.", None: "No verdict."}


class Ruled(BaseModel):
    """A verdict beside its meme's label."""

    expected: Literal[0, 1]
    label: Literal[0, 1] | None
    status: str
    correct: bool | None
    reason: str = ""
    task: str = ""


class Result(Scored):
    """One meme under one set of guides. A right verdict scores 1, and a wrong one 0."""

    seen: bool = False
    """Whether the guides were learned from this meme."""
    ruled: Ruled | None = None


def results_of(row: Mapping[str, Any]) -> list[Result]:
    """Return a row's result, and after it that under the other guides if it has one."""
    own = {**row, "against": None}
    if "expected" in row:
        # The first releases left out `correct`, and scored only the memes that had a verdict.
        correct = None if row.get("label") is None else row["label"] == row["expected"]
        ruled = Ruled.model_validate({"correct": correct, **row})
        scores = {LABELS_FOR + ruled.task: {"total": float(bool(ruled.correct))}}
        own |= {
            "ruled": ruled,
            "reference": _WORDS[ruled.expected],
            "explanation": f"{_WORDS[ruled.label]} {ruled.reason}",
            "scores": {} if ruled.correct is None else scores,
            "failures": [f"{ruled.status}: {ruled.reason}"] if ruled.correct is None else [],
        }
    other = row.get("against")
    return [Result.model_validate(own), *(results_of(other) if isinstance(other, dict) else ())]


def read_results(path: Path) -> list[list[Result]]:
    """Return the `results_of` each row in a file."""
    rows = []
    for row in read_table(path, known=[*Result.model_fields, *Ruled.model_fields]):
        if row.problem or not row.fields.keys() & {"scores", "expected"}:
            raise SetupError(f"{row.where} {row.problem or f'has no scores. {_REMEDY}'}")
        try:
            rows.append(results_of(row.fields))
        except ValidationError as error:
            raise SetupError(f"{row.where}: {faults_in(error)}. {_REMEDY}") from None
    if twice := [id for id, count in Counter(own.id for own, *_ in rows).items() if count > 1]:
        raise SetupError(f"{path} has {twice[0]!r} twice. Give each evaluation its own file.")
    return rows
