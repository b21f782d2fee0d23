"""Reading a results file of `detect` as the items of a review."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError, field_validator

from memeagent.batch.results import FORMAT, cell
from memeagent.detection.decisions import ReviewDecision, name_of_meme, version_of
from memeagent.detection.policies import OWN, TASKS, Policy, adjective_of, choose_policy
from tooling.tables import read_table
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.files import read_versioned
from tracebuilder.runtime.prompts import scrubbed
from tracebuilder.runtime.records import faults_in

_OWN_FIELDS = ("id", "decision", "version")


class Item(BaseModel, coerce_numbers_to_str=True):
    """A row of the results file."""

    id: str = ""
    image: str
    sha256: str = ""
    """The checksum of the picture that was judged, if it is known."""
    task: str
    status: Literal["decided", "undecided", "refused", "failed"]
    label: int | None = Field(None, ge=0, le=1)
    score: float | None = Field(None, ge=0, le=1)
    reason: str = ""
    rule: str | None = None
    notice: str = ""
    """How much of a video or an animation the model saw."""
    context: str = ""
    text: str = ""
    """The words in the picture, as the input gave them."""
    decision: ReviewDecision | None = None
    version: str = version_of(None)
    """A text that changes with the decision."""

    @field_validator("score", mode="before")
    @classmethod
    def _with_a_point(cls, score: object) -> object:
        """Replace a decimal comma, since in many countries a spreadsheet saves 0.9 as 0,9."""
        return score.replace(",", ".") if isinstance(score, str) else score

    @property
    def name(self) -> str:
        return name_of_meme(self.image, self.context)


def read_verdicts(path: Path) -> tuple[list[Item], list[str]]:
    """Return the items in the file's order, and a message for each row that cannot be read."""
    items: dict[tuple[str, str], Item] = {}
    problems, named = [], set()
    for row in read_table(path, known=Item.model_fields):
        if row.problem:
            problems.append(f"{row.where}: {row.problem}")
            continue
        given = {k: v for k, v in scrubbed(row.fields).items() if v not in ("", None)}
        if path.suffix.lower() != ".jsonl":
            given = {name: _unescaped(value) for name, value in given.items()}
        if given.get("kind"):
            given = {"task": "", **given, "status": "failed", "reason": given.get("error", "")}
        try:
            item = Item.model_validate({k: v for k, v in given.items() if k not in _OWN_FIELDS})
        except ValidationError as error:
            problems.append(f"{row.where}: {faults_in(error)}.")
            continue
        named.add(item.task)
        if item.status != "failed" or (item.name, item.sha256) not in items:
            items[item.name, item.sha256] = item
    if not (tasks := sorted(named - {""})):
        causes = [*problems, *(f"It failed: {item.reason}" for item in items.values()), ""]
        message = f"{path} holds no verdicts. Give what `detect --out` wrote. {causes[0]}"
        raise SetupError(message.strip())
    if len(tasks) > 1:
        raise SetupError(f"{path} mixes {tasks[0]} and {tasks[1]}. Review one task at a time.")
    return [item.model_copy(update={"task": tasks[0]}) for item in items.values()], problems


def _unescaped(value: Any) -> Any:
    """Return a cell without the apostrophe that kept a spreadsheet from running it as a formula."""
    is_escaped = isinstance(value, str) and value[0] == "'" and cell(value[1:]) == cell(value)
    return value[1:] if is_escaped else value


def policy_of(results: Path, task: str) -> str:
    """Return the words of the policy that the verdicts apply, or "" if they were not recorded."""
    if task in TASKS:
        return choose_policy(task, None).definition
    record = results.with_name(f".{results.name}.json")
    words = str(read_versioned(record, FORMAT).get("--policy", "")) if record.exists() else ""
    return words if Policy(OWN, adjective_of(task), words).name == task else ""
