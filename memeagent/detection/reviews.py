"""A person's decisions on a results file of `detect`, kept beside it as a labelled data set."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field, ValidationError, field_validator

from guides.run.folder import digest
from memeagent.datasets.inputs import is_url, load, read_bytes
from memeagent.detection.detector import by_risk
from tooling.tables import read_table
from tooling.vision.pictures import encode
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.files import read_unicode, write_atomically
from tracebuilder.runtime.prompts import scrubbed, to_json
from tracebuilder.runtime.records import faults_in

log = logging.getLogger(__name__)

FORMAT = 1
LONGEST_NOTE = 2000


class ReviewDecision(BaseModel):
    label: Literal[0, 1]
    note: str = Field("", max_length=LONGEST_NOTE)


class Item(BaseModel, coerce_numbers_to_str=True):
    """A row of the results file."""

    id: str = ""
    image: str
    task: str
    status: Literal["decided", "undecided", "refused"]
    label: int | None = Field(None, ge=0, le=1)
    score: float | None = Field(None, ge=0, le=1)
    reason: str = ""
    rule: str | None = None
    context: str = ""
    decision: ReviewDecision | None = None

    @field_validator("score", mode="before")
    @classmethod
    def _with_a_point(cls, score: object) -> object:
        """Replace a decimal comma, since in many countries a spreadsheet saves 0.9 as 0,9."""
        return score.replace(",", ".") if isinstance(score, str) else score


class Review:
    """The rows of one results file, with the decisions that a person has made on them."""

    def __init__(self, results: Path) -> None:
        self.results, self.path = results, decisions_of(results)
        self.items = _read_results(results)
        self.task = next(iter(self.items.values())).task
        self._saved = self._read_decisions() if self.path.exists() else {}
        for id in self._saved.keys() & self.items.keys():
            self.items[id].decision = ReviewDecision(**self._saved[id])

    def source_of(self, item: Item) -> str:
        """Return the path or URL of an item's picture.

        `detect` wrote the path relative to its own working folder, which may not be this one. So
        the folders above the results file are tried too.
        """
        if is_url(item.image):
            return str(copy) if (copy := self._copy_of(item)).exists() else item.image
        # In a CSV file, a name that would start a formula has an apostrophe in front.
        names = item.image, item.image.removeprefix("'")
        folders = Path.cwd(), *self.results.absolute().parents
        paths = [str(folder / name) for folder in folders for name in names]
        return next(filter(os.path.isfile, paths), paths[0])

    async def decide(self, item: Item, decision: ReviewDecision | None) -> None:
        """Save a decision on an item, or withdraw it with `None`. A failed save changes nothing."""
        if decision and is_url(source := self.source_of(item)):
            write_atomically(self._copy_of(item), encode(load(await read_bytes(source), source)))
        saved = dict(self._saved)
        if decision:
            picture, folder = Path(self.source_of(item)), self.path.absolute().parent
            saved[item.id] = {
                **saved.get(item.id, {}),
                "id": item.id,
                "image": str(picture.relative_to(folder) if folder in picture.parents else picture),
                **scrubbed(decision.model_dump()),
                "context": item.context,
                "task": item.task,
                "detected": item.label,
                "format": FORMAT,
            }
        else:
            saved.pop(item.id, None)
        write_atomically(self.path, "".join(to_json(row) + "\n" for row in saved.values()))
        self._saved = saved
        item.decision = ReviewDecision(**saved[item.id]) if decision else None

    def _copy_of(self, item: Item) -> Path:
        """Return the path of the local copy of a picture that has a URL.

        A copy is kept because a data set needs files, and a posted picture may be gone tomorrow.
        """
        return self.path.absolute().with_suffix("") / f"{digest(item.image)}.jpg"

    def _read_decisions(self) -> dict[str, dict[str, Any]]:
        """Return the saved decisions by id, or raise `SetupError` at the first bad line.

        No line is skipped, since the file is rewritten and a skipped line would be lost.
        """
        saved: dict[str, dict[str, Any]] = {}
        for number, line in enumerate(read_unicode(self.path).split("\n"), 1):
            if not line.strip():
                continue
            where = f"{self.path}, line {number}"
            try:
                ReviewDecision(**(row := json.loads(line)))
                newer, task, repeated = row["format"] > FORMAT, row["task"], row["id"] in saved
            except (ValueError, TypeError, KeyError, RecursionError):
                raise SetupError(f"{where} is not a decision. Mend it, or remove it.") from None
            if newer:
                raise SetupError(f"{where} has format {row['format']}. Upgrade memeagent.")
            if task != self.task:
                raise SetupError(f"{where} is for {task}, not {self.task}. Move that file away.")
            if repeated:
                raise SetupError(f"{where} repeats an earlier line's id. Remove one of the two.")
            saved[row["id"]] = row
        return saved


def decisions_of(results: Path) -> Path:
    return results.with_name(f"{results.stem}.reviewed.jsonl")


@contextmanager
def open_review(results: Path) -> Iterator[Review]:
    if not (results := results.expanduser()).is_file():
        raise SetupError(f"{results} is not a file. Give what `detect --out` wrote.")
    path = decisions_of(results)
    try:
        lock = FileLock(path.with_name(f".{path.name}.lock"), timeout=0).acquire()
    except Timeout:
        raise SetupError(f"Another server is writing {path}. Use that one, or stop it.") from None
    with lock:
        yield Review(results)


def _read_results(path: Path) -> dict[str, Item]:
    """Return the rows of a results file by id, riskiest first."""
    items, problems = [], []
    for row in read_table(path, known=Item.model_fields):
        given = {k: v for k, v in scrubbed(row.fields).items() if v != "" and k != "decision"}
        if row.problem or given.get("kind"):
            problems.append(f"{row.where}: {row.problem or 'detect failed on it. Run it again.'}")
            continue
        try:
            items.append(item := Item.model_validate(given))
        except ValidationError as error:
            problems.append(f"{row.where}: {faults_in(error)}.")
        else:
            # The same in a CSV file, whose cells are one line each.
            item.id = digest([item.image, item.context.split()])
    if not items:
        cause = f" {problems[0]}" if problems else ""
        raise SetupError(f"{path} holds no verdicts. Give what `detect --out` wrote.{cause}")
    if len(tasks := sorted({item.task for item in items})) > 1:
        raise SetupError(f"{path} mixes {tasks[0]} and {tasks[1]}. Review one task at a time.")
    if problems:
        log.warning("Rows left out of the review: %d. The first is %s", len(problems), problems[0])
    return {item.id: item for item in sorted(items, key=lambda item: by_risk(vars(item)))}
