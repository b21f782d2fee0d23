"""The SQLite file that holds a library: opening it, its format version, and transactions.

It keeps SQLite's rollback journal rather than a write-ahead log, so that a library at rest is one
file, which can be copied, and searched from a read-only folder or a network drive. For the same
reason an older format is read as it is, and upgraded only by the first write.
"""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

from tooling.library import entities, store
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.files import saving

FILE_NAME = "library.sqlite"
FORMAT_VERSION = 3

_APPLICATION_ID = int.from_bytes(b"MEME")
_PATIENCE_SECONDS = 60
_AS_IF_UPGRADED = "CREATE TEMP VIEW entries AS SELECT *, NULL AS entity FROM main.entries"
_DAMAGED = "is damaged, or is not a library. Restore it, or add the sources to a new folder."
_READ_ONLY = "cannot be written. Make its folder writable, or copy it to one that is."
_FAILURES = {
    sqlite3.SQLITE_NOTADB: _DAMAGED,
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_READONLY: _READ_ONLY,
    sqlite3.SQLITE_CANTOPEN: "cannot be opened. Check its permissions and its folder's.",
    sqlite3.SQLITE_BUSY: "is locked by another program. Try again when that has finished.",
    sqlite3.SQLITE_IOERR: "cannot be read or written. Check the disk and its free space.",
}


class Database:
    """A library's SQLite connection, which is lent to one thread at a time."""

    def __init__(self, folder: Path, *, create: bool) -> None:
        self.folder = folder
        self._path = folder / FILE_NAME
        self._lock = threading.RLock()
        self._prepare_folder(create)
        with self._explained():
            self._connection = sqlite3.connect(
                self._path, _PATIENCE_SECONDS, isolation_level=None, check_same_thread=False
            )
        try:
            with self._explained():
                self._connection.row_factory = sqlite3.Row
                self._connection.execute("PRAGMA foreign_keys = ON")
                self._connection.create_function("name_terms", 2, store.name_terms)
                self._connection.create_function("body_terms", 1, store.body_terms)
                self._connection.create_function("qualified_name", 3, entities.qualified_name)
                if create and self._is_blank():
                    self._create()
                self._check_format()
                if self._version() == 1:
                    self._connection.execute(_AS_IF_UPGRADED)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    @property
    def revision(self) -> str:
        with self.reading() as db:
            return str(db.execute("SELECT revision FROM state").fetchone()[0])

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Open a transaction that sees no other writer's changes. It may be nested in another."""
        with self._lock, self._explained():
            if self._connection.in_transaction:
                yield self._connection
            else:
                with self._connection as db:
                    db.execute("BEGIN")
                    yield db

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """Open a transaction whose changes are all kept or all lost, even if the process dies."""
        with self._lock, self._explained(), self._connection as db:
            self._upgrade()
            db.execute("BEGIN IMMEDIATE")
            before = db.total_changes
            yield db
            if db.total_changes != before:
                # Random, so that two copies of a library never agree by accident.
                db.execute("UPDATE state SET revision = lower(hex(randomblob(8)))")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with saving(self._path):
                yield
        except sqlite3.DatabaseError as error:
            if failure := _FAILURES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF):
                raise SetupError(f"{self._path} {failure}") from error
            raise

    def _prepare_folder(self, create: bool) -> None:
        try:
            if self._path.is_file():
                return
            if self.folder.is_file():
                raise SetupError(
                    f"{self.folder} is a file, and a library is a folder. "
                    f"To build one from a file, run: memeagent library add FILE --library FOLDER"
                )
            if not create:
                raise self._missing()
            with saving(self.folder):
                self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SetupError(
                f"{self.folder} cannot hold a library ({error.strerror}). Choose another folder."
            ) from error

    def _missing(self) -> SetupError:
        return SetupError(
            f"There is no library in {self.folder}. "
            f"Build one with: memeagent library add SOURCE --library {self.folder}"
        )

    def _is_blank(self) -> bool:
        return not self._connection.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchall()

    def _create(self) -> None:
        self._reach(1, "schema.sql")
        self._upgrade()

    def _upgrade(self) -> None:
        self._connection.execute("DROP VIEW IF EXISTS temp.entries")
        while (version := self._version()) < FORMAT_VERSION:
            self._reach(version + 1, f"upgrade_{version}.sql")

    def _reach(self, version: int, script: str) -> None:
        statements = files("tooling.library").joinpath(script).read_text(encoding="utf-8")
        try:
            self._connection.executescript(
                f"PRAGMA foreign_keys = OFF; BEGIN IMMEDIATE; {statements} "
                f"PRAGMA application_id = {_APPLICATION_ID}; "
                f"PRAGMA user_version = {version}; COMMIT;"
            )
        except sqlite3.OperationalError:
            self._connection.rollback()
            if self._version() < version:  # Otherwise another process has just done the same.
                raise
        finally:
            self._connection.execute("PRAGMA foreign_keys = ON")

    def _version(self) -> int:
        return int(self._connection.execute("PRAGMA user_version").fetchone()[0])

    def _check_format(self) -> None:
        if self._is_blank():
            raise self._missing()
        if self._connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise SetupError(f"{self._path} belongs to another program. Choose another folder.")
        if (version := self._version()) > FORMAT_VERSION:
            raise SetupError(
                f"{self._path} has format {version}, and this memeagent reads format "
                f"{FORMAT_VERSION}. Upgrade memeagent."
            )
