"""`gaps.csv`: what the library lacked in a run, as a table to fill in and add to it."""

from collections import defaultdict
from itertools import chain, count

from guides.run.loop import Learned
from memeagent.batch.results import csv_table
from tracebuilder.runtime.files import write_atomically


def save_gaps(learned: Learned) -> str | None:
    """Write the table if there are gaps, and return its path.

    A table that differs may hold the user's work, so the new one then gets a numbered name.
    """
    memes: dict[str, list[str]] = defaultdict(list)
    for gap in learned.summary["gaps"]:
        for need in gap["needs"]:
            memes[need].append(gap["id"])
    if not memes:
        return None
    commonest = sorted(memes, key=lambda need: -len(memes[need]))
    rows = [(need, memes[need], "", "", "") for need in commonest]
    table = csv_table([("need", "memes", "title", "text", "image"), *rows])
    names = chain(["gaps.csv"], (f"gaps-{number}.csv" for number in count(2)))
    paths = (learned.run / name for name in names)
    path = next(path for path in paths if not path.exists() or path.read_bytes() == table)
    write_atomically(path, table)
    return str(path)
