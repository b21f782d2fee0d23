"""An entry as the library holds it, and as a source offers it."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tracebuilder.runtime.records import Record


class Entry(Record):
    """One thing the library knows about: a template, a person, a note."""

    id: str
    title: str
    text: str = ""
    url: str | None = None
    aliases: tuple[str, ...] = ()
    kind: str | None = None
    has_picture: bool = False
    entity: str | None = None
    """The name that entries share when they are pictures and notes of the same thing."""


@dataclass(frozen=True)
class SourceEntry:
    """An entry that a source offers."""

    entry: Entry
    """The entry itself. The library adds a number to its id if another entry has that id."""
    source: str
    key: str
    """The entry's identity within `source`. It tells a changed entry from another with its id."""
    where: str
    """The entry's place, for messages, such as `notes.csv, row 4`."""
    picture: Path | str | None = None
    """The picture's file or URL."""
    named_by_file: bool = False
    """Whether the title is only a file's name. If so, a renamed copy counts as a duplicate."""
    download: Callable[[str], bytes] | None = None
    """The function that downloads the picture, if the source has its own."""
    is_page: bool = False
    """Whether it is from a wiki's page, whose title says nothing about other things so named."""
    revised: str = ""
    """When the page was written, as an ISO date or time, if the source says."""
    abridged: bool = False
    """Whether the source holds only the start of each page."""
    joins: bool = False
    """Whether the user has said that its entity is the library's entity of the same name."""

    def digest(self, picture_digest: str | None) -> str:
        """Return a hash of everything in the entry but its id."""
        entry = self.entry
        parts = entry.title, entry.text, entry.url, entry.aliases, entry.kind, picture_digest
        # Without an entity it is the digest of format 1, so an unchanged entry is still skipped.
        return digest(*parts, entry.entity) if entry.entity else digest(*parts)

    def body_digest(self, picture_digest: str | None) -> str:
        """Return a hash of the text and the picture, which a renamed copy of a file shares."""
        return digest(self.entry.text, picture_digest)


@dataclass(frozen=True)
class SourceProblem:
    """Something in a source that could not be read. The message says where and why."""

    message: str
    is_bad_input: bool = False
    """Whether the cause is in the user's own files, and not in a server."""


@dataclass(frozen=True)
class StoredPicture:
    digest: str
    """A hash of the original file or its URL, so that an unchanged picture is not read again."""
    jpeg: bytes


def digest(*parts: object) -> str:
    return digest_bytes(json.dumps(parts).encode("ascii"))


def digest_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def storable(text: str) -> str:
    """Return the text without lone surrogates and NULs, which SQLite cannot hold."""
    return text.encode("utf-8", "backslashreplace").decode("utf-8").replace("\0", " ")
