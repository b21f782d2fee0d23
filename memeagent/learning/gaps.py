"""`gaps.csv`: what the library lacked in a run, as a table to fill in and add to it."""

import secrets
from collections import defaultdict
from itertools import chain, count
from pathlib import Path

from guides.run.folder import HISTORY, read_history
from memeagent.batch.results import csv_table
from tracebuilder.runtime.files import write_atomically


def save_gaps(run: Path) -> str | None:
    """Write the table if there are gaps, and return its path.

    A table that differs may hold the user's work, so the new one then gets a numbered name.
    """
    memes: dict[str, list[str]] = defaultdict(list)
    gaps = read_history(run).gaps() if (run / HISTORY).exists() else {}
    for id, needs in gaps.items():
        for need in needs:
            memes[need].append(id)
    if not memes:
        return None
    commonest = sorted(memes, key=lambda need: -len(memes[need]))
    run_id = _id_of(run)
    rows = [(need, memes[need], "", "", "", run_id) for need in commonest]
    table = csv_table([("need", "memes", "title", "text", "image", "run_id"), *rows])
    names = chain(["gaps.csv"], (f"gaps-{number}.csv" for number in count(2)))
    paths = (run / name for name in names)
    path = next(path for path in paths if not path.exists() or path.read_bytes() == table)
    write_atomically(path, table)
    return str(path)


def _id_of(run: Path) -> str:
    """Return a text that tells this run from every other one, also from those in its folder."""
    if not (path := run / "id.txt").exists():
        write_atomically(path, f"run-{secrets.token_hex(4)}")
    return path.read_text(encoding="utf-8")
