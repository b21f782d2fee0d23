"""The journal: every finished call of a run, so that running it again repeats none."""

import hashlib
import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from tracebuilder.runtime.budget import Usage
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.files import saving
from tracebuilder.runtime.prompts import json_bytes

FORMAT = 1
_SETUP = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS calls (key TEXT PRIMARY KEY, outcome TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS spending (role TEXT PRIMARY KEY, usage TEXT NOT NULL);
PRAGMA user_version = {FORMAT};
"""


@dataclass
class Scope:
    """The place in a run at which a call is made."""

    path: str = ""
    example: str | None = None
    rank: int = 0
    """The order in which its example was begun. It is 0 outside any example, as for the curator."""
    in_background: bool = False
    """Whether its calls wait until no other call wants a slot."""
    turns: Counter[str] = field(default_factory=Counter)


_scope: ContextVar[Scope | None] = ContextVar("scope", default=None)
_ranks = count(1)


@contextmanager
def scope(name: str, *, example: str | None = None, in_background: bool = False) -> Iterator[None]:
    """Name where in the run the enclosed calls stand, such as `epoch 1` then `rollout 3`.

    Work that runs side by side needs scopes of its own. Then a group's identical prompts get
    separate replies, and no key depends on the order in which calls finish.
    """
    outer = current_scope()
    rank = next(_ranks) if example else outer.rank
    in_background = in_background or outer.in_background
    token = _scope.set(Scope(f"{outer.path}{name}/", example or outer.example, rank, in_background))
    try:
        yield
    finally:
        _scope.reset(token)


def current_scope() -> Scope:
    return _scope.get() or Scope()


def next_key(caller: str, request: Any) -> str:
    """Return a call's key: its scope, who makes it, a digest of the request, and its turn.

    The digest keeps a stored reply from answering a prompt that has since been reworded.
    """
    here = current_scope()
    digest = hashlib.sha256(json_bytes(request)).hexdigest()
    name = f"{caller}:{digest[:16]}"
    here.turns[name] += 1
    return f"{here.path}{name}:{here.turns[name]}"


class Journal:
    """A store of each call's outcome and each role's spending. Every write survives a kill."""

    def __init__(self, path: Path) -> None:
        self._path, self._db = path, sqlite3.connect(path, isolation_level=None)
        try:
            with saving(path):
                if (version := self._db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                    raise SetupError(f"{path} has format {version}. Upgrade memeagent to open it.")
                self._db.executescript(_SETUP)
        except sqlite3.DatabaseError as error:
            raise SetupError(
                f"{path} is damaged ({error}). Move its run folder away to start afresh."
            ) from error

    def get(self, key: str) -> Any | None:
        row = self._db.execute("SELECT outcome FROM calls WHERE key = ?", (key,)).fetchone()
        return json.loads(row[0]) if row else None

    def put(self, key: str, outcome: Any) -> None:
        text = json.dumps(outcome, default=str)
        self._write("INSERT OR REPLACE INTO calls VALUES (?, ?)", [(key, text)])

    def forget(self, keys: Iterable[str]) -> None:
        """Drop the calls whose keys begin with one of these, so that a later run repeats them."""
        self._write(
            "DELETE FROM calls WHERE substr(key, 1, length(?1)) = ?1", [(key,) for key in keys]
        )

    def spending(self) -> list[tuple[str, Usage]]:
        rows = self._db.execute("SELECT role, usage FROM spending ORDER BY role")
        return [(role, Usage.model_validate_json(usage)) for role, usage in rows]

    def set_spending(self, role: str, usage: Usage) -> None:
        row = (role, usage.model_dump_json())
        self._write("INSERT OR REPLACE INTO spending VALUES (?, ?)", [row])

    def close(self) -> None:
        self._db.close()

    def _write(self, statement: str, rows: Iterable[tuple[str, ...]]) -> None:
        with saving(self._path):
            self._db.executemany(statement, rows)
