"""Reviewing the explanations of `explain` as drafts. The accepted ones are references."""

from collections import defaultdict
from collections.abc import Hashable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, model_validator

from guides.run.folder import digest
from memeagent.agent.agent import EXPLAIN
from memeagent.datasets.inputs import is_url
from memeagent.serve.review.base import Review, decisions_of, nothing_to_review
from memeagent.serve.review.decisions import DecisionsFile, Fields, Stored
from memeagent.serve.review.items import Item, recorded_flag
from memeagent.serve.review.pictures import checksum_of
from memeagent.serve.review.prose import plain_prose
from tooling.hits import Match
from tooling.tables import Row
from tracebuilder.runtime.errors import SetupError

_NO_REFERENCE = "answers a question, so it is no reference. Run explain without --question."


def _parts(value: Any) -> Any:
    """Return the items of a list that a CSV cell holds."""
    return value if isinstance(value, list) else str(value).split(" | ")


class DraftSource(BaseModel, coerce_numbers_to_str=True):
    """A source of a draft. A CSV file keeps only its address, or its id if it has none."""

    id: str
    title: str = ""
    url: str | None = None
    text: str = ""
    quote: str = ""
    origin: str = ""
    match: Match | None = None
    confident: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_a_cell(cls, value: Any) -> Any:
        if isinstance(value, str):
            return {"id": value, "url": value if is_url(value) else None}
        return value


class DraftDecision(BaseModel):
    accepted: bool
    reference: str = ""
    """The draft as the reviewer left it. It enters the data set only if it is accepted."""

    @model_validator(mode="after")
    def _has_words(self) -> Self:
        if self.accepted and not self.reference.strip():
            raise ValueError("an accepted meme needs a reference")
        return self


class DraftItem(Item):
    """A result of `explain`."""

    status: Literal["drafted", "failed"] = "drafted"
    draft: str = ""
    """The explanation as plain prose, without its citations."""
    reason: str = ""
    """Why there is no draft."""
    translation: str = ""
    entities: Annotated[tuple[str, ...], BeforeValidator(_parts)] = ()
    unidentified: Annotated[tuple[str, ...], BeforeValidator(_parts)] = ()
    sources: Annotated[tuple[DraftSource, ...], BeforeValidator(_parts)] = ()
    decision: DraftDecision | None = None
    edited: bool = False
    """Whether the accepted reference differs from the draft that it was made from."""


class _Accepted(Fields):
    FORMAT: ClassVar = 1
    DECIDING: ClassVar = ("reference",)

    reference: str = Field(pattern=r"\S", description="an explanation in quotes")


class _Rejected(Fields):
    FORMAT: ClassVar = 1
    DECIDING: ClassVar = ("rejected",)

    rejected: str = ""


class DraftReview(Review[DraftItem, DraftDecision]):
    """Drafts, with failures last. A decision belongs to a picture's content and its post.

    Rejections have a file of their own, so that the data set holds nothing else than references.
    If a kill leaves a meme in both files, its reference stands.
    """

    kind, item_type, decision_type = "drafts", DraftItem, DraftDecision
    task = EXPLAIN

    def __init__(self, results: Path) -> None:
        self._accepted = DecisionsFile(decisions_of(results), _Accepted)
        self._rejected = DecisionsFile(
            results.with_name(f"{results.stem}.rejected.jsonl"), _Rejected
        )
        self._drafts: defaultdict[str, set[str]] = defaultdict(set)
        """By id, the digests of all known drafts, since a page may still show an earlier one."""
        super().__init__(results, [self._accepted, self._rejected])

    @property
    def _flags(self) -> list[str]:
        return []

    def _item(self, row: Row) -> DraftItem:
        given = row.fields
        if given.get("kind") == "input":
            raise SetupError(given["reason"])
        if given.get("question"):
            raise SetupError(_NO_REFERENCE)
        if not given.get("kind") and not isinstance(given.get("explanation"), str):
            raise SetupError("has no explanation. Remove the row, and run explain again.")
        item = DraftItem.model_validate(given)
        names = [source.id for source in item.sources]
        item.draft = plain_prose(given.get("explanation", ""), names)
        item.entities = tuple(plain_prose(entity, names) for entity in item.entities)
        if not item.sha256 and not is_url(item.image):
            item.sha256 = checksum_of(self.pictures.file_of(item))
        item.id = digest([item.sha256, item.context.split()]) if item.sha256 else item.name
        self._drafts[item.id].add(_digest_of(item.draft))
        return item

    def _check(self, items: list[DraftItem], problems: list[str]) -> None:
        if recorded_flag(self.results, "--question"):
            raise SetupError(f"{self.results} {_NO_REFERENCE}")
        if not items:
            raise nothing_to_review(self.results, problems)

    def _key(self, item: DraftItem) -> Hashable:
        return item.id

    def _queue(self) -> list[DraftItem]:
        last = {item.name: item for item in self._found}

        def is_superseded(item: DraftItem) -> bool:
            """Whether another picture has taken this one's place, and has a result too."""
            return last[item.name] is not item and not self.pictures.file_of(item)

        shown = [item for item in self._found if item.decision or not is_superseded(item)]
        return sorted(shown, key=lambda item: item.status == "failed")

    def _upgraded(self, rows: list[Stored]) -> list[Stored]:
        """Return the rows, corrected for edits of the file and for pictures that were renamed."""
        items = {item.id: item for item in self._found}
        for row in (row for row in rows if "reference" in row):
            row["edited"] = _digest_of(row["reference"]) != row.get("draft_digest")
            self._drafts[row["id"]].add(str(row.get("draft_digest")))
            item = items.get(row["id"])
            if item and not (self.pictures.folder / (row.get("image") or "")).is_file():
                row["image"] = self.pictures.path_of(item) or row.get("image")
        return rows

    def _note_decision(self, item: DraftItem) -> None:
        super()._note_decision(item)
        item.edited = self._accepted.rows.get(item.id, {}).get("edited", False)

    def _decision_in(self, row: Stored, file: DecisionsFile) -> DraftDecision:
        accepted = file is self._accepted
        text = row["reference" if accepted else "rejected"]
        return DraftDecision(accepted=accepted, reference=text)

    async def _picture_for(self, item: DraftItem, decision: DraftDecision) -> str:
        if not decision.accepted:
            return "" if is_url(item.image) else await self.pictures.keep(item)
        if not (image := await self.pictures.keep(item)) and item.id not in self._accepted.rows:
            raise SetupError(f"{item.image} is gone or replaced. Put it back, or reject its draft.")
        return image

    def _save(self, item: DraftItem, decision: DraftDecision | None, image: str) -> None:
        if decision and decision.accepted:
            own = _digest_of(decision.reference)
            draft = own if own in self._drafts[item.id] else _digest_of(item.draft)
            row = {"reference": decision.reference, "edited": own != draft, "draft_digest": draft}
            self._accepted.save(item.id, self._row_of(item, image, self._accepted) | row)
            self._rejected.save(item.id, None)
            return
        rejection = None
        if decision:
            rejection = self._row_of(item, image, self._rejected) | {"rejected": decision.reference}
        self._rejected.save(item.id, rejection)
        self._accepted.save(item.id, None)


def _digest_of(text: str) -> str:
    """Return a digest of a text's words. A change of spacing is no edit."""
    return digest(text.split())
