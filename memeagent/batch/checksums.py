"""The checksums of a batch's pictures, kept in a hidden file beside its results."""

import hashlib
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from memeagent.datasets.inputs import STDIN
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.files import saving

_SETUP = """
BEGIN;
CREATE TABLE IF NOT EXISTS files (stamp TEXT PRIMARY KEY, sha256 TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS rows (key BLOB, sha256 TEXT, PRIMARY KEY (key, sha256)) WITHOUT ROWID;
"""


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def stamp_of(source: str) -> str | None:
    """Return a text that changes whenever a file is written or replaced. Only files have one."""
    if source == STDIN or not os.path.isfile(source):  # noqa: PTH113 (never raises)
        return None
    found = Path(source).stat()
    return f"{source!a} {found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"


class Checksums:
    """Remembers the checksums of unchanged files, and those of rows that hold none themselves."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._explained():
            self._db = sqlite3.connect(path, check_same_thread=False)
            self._db.executescript(_SETUP)

    def close(self) -> None:
        try:
            with self._explained():
                self._db.commit()
        finally:
            self._db.close()

    def of_file(self, stamp: str) -> str | None:
        return next(iter(self._run("SELECT sha256 FROM files WHERE stamp = ?", stamp)), None)

    def note_file(self, stamp: str, sha256: str) -> None:
        self._run("INSERT OR REPLACE INTO files VALUES (?, ?)", stamp, sha256)

    def of_row(self, key: str) -> list[str]:
        return self._run("SELECT sha256 FROM rows WHERE key = ?", _blob(key))

    def note_row(self, key: str, sha256: str) -> None:
        self._run("INSERT OR IGNORE INTO rows VALUES (?, ?)", _blob(key), sha256)

    def _run(self, statement: str, *values: str | bytes) -> list[str]:
        with self._explained():
            return [value for (value,) in self._db.execute(statement, values)]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with saving(self._path):
                yield
        except sqlite3.DatabaseError as error:
            raise SetupError(
                f"{self._path} cannot be used ({error}). Delete it, and run the command again."
            ) from error


def _blob(key: str) -> bytes:
    # A file's name need not be valid Unicode.
    return key.encode(errors="surrogatepass")
