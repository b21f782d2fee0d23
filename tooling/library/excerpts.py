"""What to show of a library: the part of a long entry that matters, and a summary of the whole."""

import re
from collections import Counter
from sqlite3 import Connection

from tooling.library import spaces, store
from tooling.library.terms import query_terms, terms
from tooling.library.text_search import Meaning

GAP = " … "
"""What stands where an excerpt leaves text out."""

_MOST_COUNTED = 50_000
_SAMPLES = 40
_NAME = re.compile(r"\b[A-Z][\w'-]+(?: [A-Z][\w'-]+){1,3}")


def excerpt(db: Connection, id: str, words: str, meaning: Meaning | None, limit: int) -> str:
    """Return an entity's first passage and those nearest the words, in at most `limit` characters.

    They keep their order, and the first is there because it says who or what the entity is.
    """
    passages = store.passages_of_entity(db, id)
    vectors = spaces.vectors_at(db, meaning.space, [*passages]) if meaning else {}
    wanted = set(query_terms(words))

    def nearness(row: int) -> float:
        cosine = float(vectors[row] @ meaning.vector) if meaning and row in vectors else 0
        return cosine + len(wanted.intersection(terms(passages[row]))) / max(len(wanted), 1)

    first, *others = passages
    kept, room = set(), limit
    for row in (first, *sorted(others, key=nearness, reverse=True)):
        if (size := len(passages[row]) + len(GAP)) <= room or row == first:
            kept.add(row)
            room -= size
    text = " ".join(passages[row] if row in kept else "\0" for row in passages)
    return re.sub(r"( \0)+ ?", GAP, text).rstrip()


def summary(db: Connection) -> str:
    """Return what a library holds, such as "26 character entries, mostly on Project SEKAI".

    It names no single entry, so it cannot suggest an answer.
    """
    (last,) = db.execute("SELECT coalesce(max(row), 0) FROM entries").fetchone()
    if last > _MOST_COUNTED:  # Counting would take longer than the model's first call.
        held = f"over {_MOST_COUNTED:,} entries"
    else:
        kinds = db.execute(
            """SELECT kind, count(DISTINCT coalesce(entity, id)) AS number FROM entries
            GROUP BY kind ORDER BY number DESC, kind LIMIT 5"""
        )
        held = ", ".join(_counted(number, kind) for kind, number in kinds)
    rows = store.as_json(range(1, last + 1, max(1, last // _SAMPLES)))
    query = "SELECT substr(text, 1, 300) FROM entries WHERE row IN (SELECT value FROM json_each(?))"
    texts = [text for (text,) in db.execute(query, [rows])]
    names = Counter(name for text in texts for name in dict.fromkeys(_NAME.findall(text)))
    shared = [name for name, count in names.most_common(2) if count >= max(8, 0.6 * len(texts))]
    return f"{held}, mostly on {' and '.join(shared)}" if shared else held


def _counted(number: int, kind: str | None) -> str:
    words = [f"{number:,}", *(kind or "")[:30].split(), "entry" if number == 1 else "entries"]
    return " ".join(words)
