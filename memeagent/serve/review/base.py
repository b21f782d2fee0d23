"""What every review does: following its files, and saving a decision without losing another."""

import logging
import secrets
import shlex
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

from pydantic import BaseModel, ValidationError

from guides.run.folder import digest
from memeagent.datasets.inputs import is_url
from memeagent.serve.review.decisions import DecisionsFile, Stored, stamp_of
from memeagent.serve.review.items import OPEN, Item, result_rows
from memeagent.serve.review.pictures import Pictures
from tooling.tables import Row
from tracebuilder.runtime.errors import Error, SetupError
from tracebuilder.runtime.records import faults_in

log = logging.getLogger(__name__)

AnyItem = TypeVar("AnyItem", bound=Item)
Decision = TypeVar("Decision", bound=BaseModel)


class Conflict(Error):
    """The decision that a reviewer saw is no longer the saved one."""


class Review(ABC, Generic[AnyItem, Decision]):
    """The rows of one results file, with the decisions that people have made on them."""

    kind: ClassVar[str]
    item_type: type[AnyItem]
    decision_type: type[Decision]
    task: str

    def __init__(self, results: Path, files: Sequence[DecisionsFile]) -> None:
        """Open a review. The first of the `files` is the data set."""
        self.results, self.path, self._files = results, files[0].path, files
        self.pictures = Pictures(self.path)
        self._stamp = stamp_of(results)
        self._found: list[AnyItem] = []
        """Each meme's latest result, in the order of the file."""
        self.items: dict[str, AnyItem] = {}
        """The queue, by id."""
        self.problems: list[str] = []
        self.session = ""
        """A text that changes whenever the queue is read from the files."""
        self.changes: list[str] = []
        """The id of each item whose decision has changed since the start, in that order."""
        self._read_results()
        if problems := self.problems:
            log.warning("Rows left out: %d. The first is %s", len(problems), problems[0])
        self._read_decisions()

    def refresh(self) -> None:
        """Read the files again if a command or an editor has changed one of them."""
        if has_changed := self._stamp != (stamp := stamp_of(self.results)):
            self._stamp = stamp
            try:
                self._read_results()
            except SetupError as error:
                self.problems = [f"{error} The rows that were read before stay in the queue."]
        if has_changed or any(file.is_stale for file in self._files):
            self._read_decisions()

    async def decide(
        self, item: AnyItem, decision: Decision | None, seen: str | None = None
    ) -> AnyItem:
        """Save a decision, or withdraw it with `None`, and return the item as it is then.

        A failed save changes nothing.

        Raises:
            Conflict: `seen` is given, and is not the item's version.
        """
        image = await self._picture_for(item, decision) if decision else ""
        # Nothing is awaited from here on, so no other decision can come between check and save.
        self.refresh()
        item = self.items.get(item.id, item)
        if seen not in (None, item.version):
            raise Conflict("Someone else has changed this decision. Look at it, and choose again.")
        was_open = item.version == OPEN
        try:
            self._save(item, decision, image)
        finally:
            self._note_decision(item)
        if was_open and self.is_done:
            log.info("%s", self.progress)
        return item

    @property
    def is_done(self) -> bool:
        return all(item.decision for item in self.items.values())

    @property
    def progress(self) -> str:
        """How far the review is, and once it is done, what to do next."""
        done = sum(1 for item in self.items.values() if item.decision)
        said = f"Reviewed: {done} of {len(self.items)}. The data set is {self.path}."
        return f"{said} {self.advice}\n{self.command}".strip() if self.is_done else said

    @property
    def command(self) -> str:
        """The command that learns from the decisions, or "" if they are too few for it."""
        if (count := len(self._files[0].rows)) < 2:
            return ""
        out = self.results.with_name(f"{self.results.stem}-guides")
        flags = [*self._flags, "--test", "30%"] if count > 2 else self._flags
        return shlex.join(["memeagent", "adapt", str(self.path), "--out", str(out), *flags])

    @property
    def advice(self) -> str:
        """The sentence that leads to `command`, or says why there is none."""
        if not self.command:
            return "Learning guides needs at least two memes in the data set."
        return "To learn guides, run this with the options that name your models and library:"

    def _read_results(self) -> None:
        items, problems = [], []
        for row in result_rows(self.results):
            try:
                if row.problem:
                    raise SetupError(row.problem)
                items.append(self._item(row))
            except SetupError as error:
                problems.append(f"{row.where}: {error}")
            except ValidationError as error:
                problems.append(f"{row.where}: {faults_in(error)}.")
        self._check(items, problems)
        # A command that resumes takes its failed rows out of the file until it has redone them.
        names = {item.name for item in items}
        items += [one for one in self._found if one.status == "failed" and one.name not in names]
        latest: dict[Hashable, AnyItem] = {}
        for item in items:
            if (key := self._key(item)) not in latest or item.status != "failed":
                latest[key] = item
        self._found, self.problems = [*latest.values()], problems

    def _read_decisions(self) -> None:
        for file in self._files:
            file.load(self.task, self._upgraded)
        for item in self._found:
            self._note_decision(item)
        self.items = {item.id: item for item in self._queue()}
        self.session, self.changes = secrets.token_hex(8), []

    def _note_decision(self, item: AnyItem) -> None:
        file = next((file for file in self._files if item.id in file.rows), None)
        decision = self._decision_in(file.rows[item.id], file) if file else None
        if (version := digest(decision.model_dump()) if decision else OPEN) != item.version:
            item.decision, item.version = decision, version
            self.changes.append(item.id)

    def _row_of(self, item: AnyItem, image: str, file: DecisionsFile) -> Stored:
        """Return what a decision's row holds of its item, with all that its earlier row held."""
        earlier = file.rows.get(item.id, {})
        named = {"id": item.id, "image": image or earlier.get("image") or item.image}
        return earlier | named | self._fields_of(item)

    def _fields_of(self, item: AnyItem) -> Stored:
        fields = {"context": item.context, "task": self.task, "format": self._files[0].form.FORMAT}
        if item.text:
            fields["text"] = item.text
        # The copy of a linked picture is ours, and has other bytes than the original.
        if item.sha256 and not is_url(item.image):
            fields["sha256"] = item.sha256
        return fields

    async def _picture_for(self, item: AnyItem, decision: Decision) -> str:
        """Return the path that the decision's row gives for its picture, or "" if it is gone."""
        return await self.pictures.keep(item)

    @property
    @abstractmethod
    def _flags(self) -> list[str]:
        """What `adapt` needs for these decisions, beside their file and `--out`."""

    @abstractmethod
    def _item(self, row: Row) -> AnyItem:
        """Return a row of the results as an item."""

    @abstractmethod
    def _check(self, items: list[AnyItem], problems: list[str]) -> None:
        """Raise `SetupError` unless these items can be reviewed."""

    @abstractmethod
    def _key(self, item: AnyItem) -> Hashable:
        """Return what two results for the same meme have in common."""

    @abstractmethod
    def _upgraded(self, rows: list[Stored]) -> list[Stored]:
        """Return the rows of a decisions file as they should be stored now."""

    @abstractmethod
    def _queue(self) -> list[AnyItem]:
        """Return the items that are shown, in their order."""

    @abstractmethod
    def _decision_in(self, row: Stored, file: DecisionsFile) -> Decision:
        """Return the decision that a row of this file stands for."""

    @abstractmethod
    def _save(self, item: AnyItem, decision: Decision | None, image: str) -> None:
        """Write a decision into the files, or take it out of them."""


def decisions_of(results: Path) -> Path:
    return results.with_name(f"{results.stem}.reviewed.jsonl")


def nothing_to_review(results: Path, causes: Iterable[str]) -> SetupError:
    remedy = "Give what `detect --out` or `explain --out` wrote."
    cause = next(iter(causes), "")
    return SetupError(f"{results} holds no verdicts or explanations. {remedy} {cause}".strip())
