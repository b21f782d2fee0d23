"""A sorted set of texts that needs the same few MB of memory however many it holds."""

import sqlite3
from collections.abc import Iterable, Iterator


class DiskSet:
    """A set of texts in a temporary database, which SQLite moves to disk when it grows."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("PRAGMA journal_mode = OFF")
        self._db.execute("CREATE TABLE texts (text BLOB PRIMARY KEY) WITHOUT ROWID")
        self._db.executemany("INSERT OR IGNORE INTO texts VALUES (?)", map(_row, texts))

    def add(self, text: str) -> None:
        self._db.execute("INSERT OR IGNORE INTO texts VALUES (?)", _row(text))

    def close(self) -> None:
        self._db.close()

    def __contains__(self, text: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM texts WHERE text = ?", _row(text)).fetchone())

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM texts").fetchone()[0])

    def __iter__(self) -> Iterator[str]:
        for (data,) in self._db.execute("SELECT text FROM texts ORDER BY text"):
            yield data.decode(errors="surrogatepass")


def _row(text: str) -> tuple[bytes]:
    # A file's name need not be valid Unicode.
    return (text.encode(errors="surrogatepass"),)
