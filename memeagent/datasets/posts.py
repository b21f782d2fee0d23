"""The pictures that `explain` and `detect` work through, each with the text posted beside it."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from memeagent.datasets import fields
from memeagent.datasets.inputs import expand
from memeagent.datasets.pictures import PictureFinder
from tooling.tables import TABLE_SUFFIXES, read_table
from tracebuilder.runtime.errors import SetupError


class Post(NamedTuple):
    source: str
    context: str = ""
    problem: str | None = None
    """Why a table's row cannot be used. `source` is then the row's place."""


def is_table(source: str) -> bool:
    return Path(source).suffix.lower() in TABLE_SUFFIXES and os.path.isfile(source)  # noqa: PTH113


def posts_in(sources: Iterable[str], context: str) -> Iterator[Post]:
    """`context` is for those that have none of their own."""
    for source in sources:
        if is_table(source):
            yield from _rows(Path(source), context)
        else:
            yield from (Post(one, context) for one in expand([source]))


def _rows(table: Path, context: str) -> Iterator[Post]:
    finder = PictureFinder(table.parent)
    try:
        rows = list(read_table(table, known=fields.KNOWN))
    except SetupError as error:
        yield Post(str(table), problem=str(error))
        return
    if not rows:
        yield Post(str(table), problem=f"{table} has no rows. Give each an 'image'.")
    for row in rows:
        try:
            if row.problem or not (named := fields.one(row.fields, "image") or row.key):
                raise SetupError(row.problem or "names no picture. Give its path under 'image'.")
            yield Post(str(finder.find(named)), fields.context(row.fields) or context)
        except SetupError as error:
            yield Post(row.where, problem=f"{row.where}: {error}")
