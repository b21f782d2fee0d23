"""Reviewing the verdicts of `detect`. The decisions are labelled data."""

from collections import defaultdict
from collections.abc import Hashable
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, Field, PlainSerializer, field_validator

from guides.run.folder import digest
from memeagent.batch.results import cell
from memeagent.datasets.inputs import is_url
from memeagent.detection.detector import by_risk
from memeagent.detection.policies import OWN, TASKS, Policy, adjective_of, choose_policy
from memeagent.serve.review.base import Review, decisions_of, nothing_to_review
from memeagent.serve.review.decisions import DecisionsFile, Fields, Stored
from memeagent.serve.review.items import Item, name_of_meme, recorded_flag
from memeagent.serve.review.pictures import checksum_of
from tooling.tables import Row
from tracebuilder.runtime.errors import SetupError

_LONGEST_NOTE = 2000
_LONGEST_QUOTED_POLICY = 200
_REPLACED = "replaced"
"""Stands for the checksum of a picture that was replaced before anything recorded it."""


class ReviewDecision(BaseModel):
    label: Literal[0, 1]
    note: str = Field("", max_length=_LONGEST_NOTE)


class VerdictItem(Item):
    """A result of `detect`."""

    task: str
    status: Literal["decided", "undecided", "refused", "failed"]
    label: int | None = Field(None, ge=0, le=1)
    score: float | None = Field(None, ge=0, le=1)
    reason: str = ""
    rule: str | None = None
    decision: ReviewDecision | None = None

    @field_validator("score", mode="before")
    @classmethod
    def _with_a_point(cls, score: object) -> object:
        """Replace a decimal comma, since in many countries a spreadsheet saves 0.9 as 0,9."""
        return score.replace(",", ".") if isinstance(score, str) else score


class _Labelled(Fields):
    FORMAT: ClassVar = 2
    DECIDING: ClassVar = ("label", "note")

    label: Annotated[bool, PlainSerializer(int), Field(description="1 or 0")]
    note: str = ""


class VerdictReview(Review[VerdictItem, ReviewDecision]):
    """Verdicts, riskiest first. A decision belongs to a picture's name, content and post."""

    kind, item_type, decision_type = "verdicts", VerdictItem, ReviewDecision

    def __init__(self, results: Path) -> None:
        self._file = DecisionsFile(decisions_of(results), _Labelled)
        self.policy = ""
        """The words of the policy that the verdicts apply, or "" if they were not recorded."""
        super().__init__(results, [self._file])

    @property
    def _flags(self) -> list[str]:
        if self.task in TASKS:
            return ["--task", self.task]
        is_short = 0 < len(self.policy) <= _LONGEST_QUOTED_POLICY
        return ["--policy", self.policy if is_short else "YOUR_POLICY_FILE"]

    def _item(self, row: Row) -> VerdictItem:
        # The row of a failure does not name its task.
        defaults = {"task": ""} if row.fields.get("status") == "failed" else {}
        return VerdictItem.model_validate({**defaults, **row.fields})

    def _check(self, items: list[VerdictItem], problems: list[str]) -> None:
        if not (tasks := sorted({item.task for item in items} - {""})):
            failures = (f"It failed: {item.reason}" for item in items)
            raise nothing_to_review(self.results, [*problems, *failures])
        if len(tasks) > 1:
            raise SetupError(
                f"{self.results} mixes {tasks[0]} and {tasks[1]}. Review one task at a time."
            )
        self.task, self.policy = tasks[0], _policy_of(self.results, tasks[0])
        for item in items:
            item.task = self.task

    def _key(self, item: VerdictItem) -> Hashable:
        return item.name, item.sha256

    def _queue(self) -> list[VerdictItem]:
        return sorted(self._found, key=lambda item: by_risk(vars(item)))

    def _decision_in(self, row: Stored, file: DecisionsFile) -> ReviewDecision:
        # A note that was typed into the file may be longer than the page allows.
        return ReviewDecision.model_construct(label=row["label"], note=row["note"])

    def _save(self, item: VerdictItem, decision: ReviewDecision | None, image: str) -> None:
        row = None
        if decision:
            row = self._row_of(item, image, self._file) | decision.model_dump()
            row["detected"] = item.label
        self._file.save(item.id, row)

    def _upgraded(self, rows: list[Stored]) -> list[Stored]:
        """Return the rows, with each that knows its picture only by name tied to its content.

        The items get their ids here, because that of an old result can depend on these rows.
        """
        by_name, named = defaultdict(list), defaultdict(list)
        for row in rows:
            by_name[row["id"].partition("-")[0]].append(row)
        for item in self._found:
            named[item.name].append(item)
        ids, upgrades = {row["id"] for row in rows}, {}
        for name, items in named.items():
            for item in items:
                if not item.id:
                    item.sha256 = item.sha256 or self._likely_checksum(item, items, by_name[name])
                    item.id = _id_of(item)
            first = items[0]
            # Format 1 took the name from a CSV cell as it stood, with its apostrophe.
            for alias in name, name_of_meme(cell(first.image), cell(first.context)):
                for row in by_name[alias]:
                    if row["id"] == alias and row["id"] not in upgrades:
                        new = self._tied(row, first)
                        if new["id"] == alias or new["id"] not in ids:
                            ids.add(new["id"])
                            upgrades[alias] = new
        return [upgrades.get(row["id"], row) for row in rows]

    def _likely_checksum(self, item: Item, namesakes: list[VerdictItem], rows: list[Stored]) -> str:
        """Return a checksum for a result that has none, given the decisions under its name.

        It is that of the picture that a reviewer saw in its place, or else of the one there now.
        """
        if is_url(item.image):
            return ""
        file, others = self.pictures.file_of(item), {one.sha256 for one in namesakes}
        for row in rows:
            is_here = not file or file == self.pictures.folder / (row.get("image") or "")
            if is_here and row.get("sha256") and row["sha256"] not in others:
                return str(row["sha256"])
        now = checksum_of(file)
        return _REPLACED if now and now in others else now

    def _tied(self, row: Stored, item: VerdictItem) -> Stored:
        """Return a row with the checksum of the picture that it names, and the item's own text."""
        if item.sha256 != _REPLACED and not is_url(item.image):
            file = self.pictures.folder / (row.get("image") or "")
            shown = row.get("sha256") or checksum_of(file)
            item = item.model_copy(update={"sha256": shown or item.sha256})
        tied = self._fields_of(item) | row | {"id": _id_of(item), "format": _Labelled.FORMAT}
        if row.get("context") == cell(item.context):
            tied["context"] = item.context
        return row | tied


def _id_of(item: Item) -> str:
    return f"{item.name}-{digest(item.sha256)}" if item.sha256 else item.name


def _policy_of(results: Path, task: str) -> str:
    if task in TASKS:
        return choose_policy(task, None).definition
    words = recorded_flag(results, "--policy")
    return words if Policy(OWN, adjective_of(task), words).name == task else ""
