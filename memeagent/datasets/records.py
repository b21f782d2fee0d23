"""What a data set holds once it is read."""

from pathlib import Path
from typing import NamedTuple

from pydantic import Field

from tracebuilder.runtime.records import Record

LONGEST_CONTEXT = 8000

Keys = tuple[tuple[str, ...], ...]
"""For each character in a meme, the spellings that count."""


class Item(Record):
    """One thing that a right explanation does."""

    dimension: str
    """The part of the checklist that it belongs to, such as `identity`."""
    text: str

    def __str__(self) -> str:
        return f"{self.dimension}: {self.text}"


class Meme(Record):
    """One example.

    Its references, background, description, checklist, label and keys are the answer.
    """

    id: str
    image: Path
    references: tuple[str, ...] = ()
    background: tuple[str, ...] = ()
    """Statements that a reader needs in order to understand the meme."""
    description: str = ""
    text: str = ""
    """The words in the picture."""
    language: str = ""
    """A lower-case code such as `zh`, or empty where it is not known."""
    category: str = ""
    source: str = ""
    """The URL of the meme's own page, if any."""
    label: str | None = None
    """The meme's class for detection, in lower case."""
    name_keys: Keys = ()
    fact_keys: Keys = ()
    checklist: tuple[Item, ...] = Field((), exclude_if=lambda items: not items)
    context: str = ""
    """The text of the post. Beside a reference, it is read only if the user names its column."""
    note: str = ""
    """A reviewer's reason for the label."""
    where: str = ""
    """The row's place for error messages, such as `memes.csv, row 4`."""

    @property
    def reference(self) -> str:
        """The first reference. A row with a label or a checklist need not have one."""
        return self.references[0] if self.references else ""


class Dataset(NamedTuple):
    memes: list[Meme]
    problems: list[str]
    """One message for each row that was left out, with its place, the cause and the remedy."""
