"""What a data set holds once it is read."""

from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict


class Meme(BaseModel):
    """One example. The references, background, description and label give the answer away."""

    model_config = ConfigDict(frozen=True, extra="forbid")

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
    """In lower case."""
    where: str = ""
    """For messages, such as `memes.csv, row 4`."""

    @property
    def reference(self) -> str:
        """The first reference. Empty only in a data set that was read for its labels."""
        return self.references[0] if self.references else ""


class Dataset(NamedTuple):
    memes: list[Meme]
    problems: list[str]
    """One message for each row that was left out, with its place, the cause and the remedy."""
