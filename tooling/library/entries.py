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
    """Entries that share one are pictures and notes of the same thing."""


@dataclass(frozen=True)
class SourceEntry:
    """An entry that a source offers."""

    entry: Entry
    """Its id is a wish: the library adds a number when another entry has taken it."""
    source: str
    key: str
    """With `source`, tells a changed entry from another one that has the same id."""
    where: str
    """For messages, such as `notes.csv, row 4`."""
    picture: Path | str | None = None
    """A file, or a URL."""
    named_by_file: bool = False
    """Its title is only a file's name, so a renamed copy is still a duplicate."""
    download: Callable[[str], bytes] | None = None
    """The source's own way to the picture, if it has one."""

    def digest(self, picture_digest: str | None) -> str:
        """Covers everything but the id."""
        entry = self.entry
        parts = entry.title, entry.text, entry.url, entry.aliases, entry.kind, picture_digest
        # Without an entity it is the digest of format 1, so an unchanged entry is still skipped.
        return digest(*parts, entry.entity) if entry.entity else digest(*parts)

    def body_digest(self, picture_digest: str | None) -> str:
        """Covers what a copied file would share."""
        return digest(self.entry.text, picture_digest)


@dataclass(frozen=True)
class SourceProblem:
    """Something in a source that could not be read. The message says where and why."""

    message: str


@dataclass(frozen=True)
class StoredPicture:
    digest: str
    """Of the original file, or of its URL, so that an unchanged one is not decoded or fetched."""
    jpeg: bytes


def digest(*parts: object) -> str:
    return digest_bytes(json.dumps(parts).encode("ascii"))


def digest_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def storable(text: str) -> str:
    """Without the lone surrogates and NULs that JSON and file names can hold and SQLite cannot."""
    return text.encode("utf-8", "backslashreplace").decode("utf-8").replace("\0", " ")
