"""A file of a review's decisions, which is a data set at every moment."""

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

from pydantic import BaseModel, Field, ValidationError

from guides.run.folder import digest
from memeagent.serve.review.items import name_of_meme
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.files import read_unicode, write_atomically
from tracebuilder.runtime.prompts import scrubbed, to_json

Stored = dict[str, Any]
"""One line of a decisions file."""


class Fields(BaseModel, coerce_numbers_to_str=True):
    """The fields of a row that a review reads, in any form that a person may have typed."""

    FORMAT: ClassVar[int]
    """The newest version of these rows."""
    DECIDING: ClassVar[tuple[str, ...]]
    """The fields that hold the decision."""

    id: str = ""
    image: str = ""
    context: str = ""
    sha256: str = ""
    task: str = ""
    format: int = Field(1, description="a whole number")


def stamp_of(path: Path) -> tuple[int, ...]:
    """Return a value that changes whenever the file does."""
    try:
        found = path.stat()
    except FileNotFoundError:
        return ()
    return found.st_ino, found.st_size, found.st_mtime_ns


class DecisionsFile:
    """A JSON Lines file with one row for each decided meme, which is never rewritten to save one.

    A new row is appended. The row that it replaces is then overwritten with spaces, its line end
    too, so every line stays valid JSON. The spaces are removed when the file is next loaded.
    """

    def __init__(self, path: Path, form: type[Fields]) -> None:
        self.path, self.form = path, form
        self.rows: dict[str, Stored] = {}
        self._spans: dict[str | int, range] = {}
        """The bytes of each row by its id, and of each comment by its line, in the file's order."""
        self._stamp: tuple[int, ...] | None = None

    @property
    def is_stale(self) -> bool:
        """Whether the file has been changed by something else, such as an editor."""
        return self._stamp != stamp_of(self.path)

    def load(self, task: str, upgraded: Callable[[list[Stored]], list[Stored]]) -> None:
        """Read the file, and store its rows as `upgraded` returns them.

        Raises:
            SetupError: A line is not a decision for this task. The file is then left as it is.
        """
        self._stamp = None
        read = dict(self._lines(task))
        rows = upgraded([line for line in read.values() if isinstance(line, dict)])
        spans: dict[str | int, range] = {}
        content, remaining = bytearray(), iter(rows)
        for key, line in read.items():
            row = next(remaining) if isinstance(line, dict) else None
            data = f"{to_json(row) if row else line}\n".encode()
            spans[row["id"] if row else key] = range(len(content), len(content) + len(data))
            content += data
        if self.path.exists() and self.path.read_bytes() != content:
            write_atomically(self.path, bytes(content))
        self.rows = {row["id"]: row for row in rows}
        self._spans, self._stamp = spans, stamp_of(self.path)

    def save(self, id: str, row: Stored | None) -> None:
        """Store the row with this id, or remove it with `None`. A failed save changes nothing."""
        old = self._spans.get(id)
        if not (old or row):
            return
        self.path.touch()
        try:
            with self.path.open("r+b", buffering=0) as file:
                end = file.seek(0, os.SEEK_END)
                if row:
                    row = {name: value for name, value in row.items() if name != "replaces"}
                    # If a kill leaves both rows in the file, this says which of them stands.
                    row |= {"replaces": self._version_of(self.rows[id])} if old else {}
                data = f"{to_json(row)}\n".encode() if row else b""
                try:
                    _write_at(file, end, data)
                    if old:
                        _write_at(file, old.start, b" " * len(old))
                except OSError:
                    file.truncate(end)
                    raise
                self._spans.pop(id, None)
                self.rows.pop(id, None)
                if row:
                    self._spans[id], self.rows[id] = range(end, end + len(data)), row
                else:
                    file.truncate(next(reversed(self._spans.values()), range(0)).stop)
        finally:
            self._stamp = stamp_of(self.path)

    def _version_of(self, row: Stored) -> str:
        """Return a text that tells a row's decision from any other."""
        return digest([row[name] for name in self.form.DECIDING])

    def _lines(self, task: str) -> Iterator[tuple[str | int, Stored | str]]:
        """Yield each row under its id, and each comment under its line number."""
        text = read_unicode(self.path) if self.path.exists() else ""
        versions: dict[str, str] = {}
        for number, line in enumerate(map(str.strip, text.split("\n")), 1):
            if line.startswith(("#", "//")):
                yield number, line
            elif line:
                row = self._row(line, task, where := f"{self.path}, line {number}")
                version = self._version_of(row)
                if versions.get(row["id"], version) not in (version, row.get("replaces")):
                    raise SetupError(
                        f"{where} decides the same meme as an earlier line, and differently. "
                        "Remove one of the two."
                    )
                versions[row["id"]] = version
                yield row["id"], row

    def _row(self, line: str, task: str, where: str) -> Stored:
        try:
            row = scrubbed(json.loads(line))
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            raise SetupError(
                f"{where} is not a whole JSON object. Write each decision on one line, and check "
                "its quotes, commas and brackets."
            )
        if isinstance(other := row.get("task"), str) and other not in ("", task):
            raise SetupError(f"{where} is for {other}, not {task}. Move that file away.")
        if isinstance(row.get("format"), int) and row["format"] > self.form.FORMAT:
            raise SetupError(f"{where} has format {row['format']}. Upgrade memeagent.")
        try:
            fields = self.form.model_validate({k: v for k, v in row.items() if v is not None})
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            expected = self.form.model_fields[name].description or "text in quotes"
            raise SetupError(
                f'{where}: "{name}" must be {expected}. Correct it, or remove the line.'
            ) from None
        if not (fields.id or fields.image):
            raise SetupError(f'{where} names no picture. Give its path under "image".')
        id = fields.id or name_of_meme(fields.image, fields.context)
        read = fields.model_dump(exclude_unset=True)
        decided = fields.model_dump(include={*self.form.DECIDING})
        return {"id": id, **row, **read, **decided} | {"id": id}


def _write_at(file: BinaryIO, start: int, data: bytes) -> None:
    file.seek(start)
    while data:  # A disk that is nearly full takes a part, and refuses only the rest.
        data = data[file.write(data) :]
    os.fsync(file.fileno())
