"""The pictures that `explain` and `detect` work through, each with the text posted beside it."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from memeagent.datasets import fields
from memeagent.datasets.columns import open_table
from memeagent.datasets.inputs import expand
from memeagent.datasets.pictures import PictureFinder
from tooling.tables import TABLE_SUFFIXES, Chosen, Row
from tracebuilder.runtime.errors import SetupError


class Post(NamedTuple):
    source: str
    context: str = ""
    problem: str | None = None
    """Why a table's row cannot be used. `source` is then the row's place."""
    words: str = ""
    """The words in the picture, where a table gives them."""


def is_table(source: str) -> bool:
    return Path(source).suffix.lower() in TABLE_SUFFIXES and os.path.isfile(source)  # noqa: PTH113


def posts_in(sources: Iterable[str], context: str, columns: Chosen = ()) -> Iterator[Post]:
    """Yield a post for each picture and table row. `context` goes to those without their own."""
    for source in sources:
        if is_table(source):
            yield from _rows(Path(source), context, columns)
        else:
            yield from (Post(one, context) for one in expand([source]))


def _rows(path: Path, context: str, columns: Chosen) -> Iterator[Post]:
    row = None
    try:
        table = open_table(path, "post", columns)
        for row in table.rows:
            yield from _posts(row, table.finder, context)
        if row is None:
            raise SetupError(f"{path} has no rows with a picture. Give each an 'image'.")
    except SetupError as error:
        yield Post(str(path), problem=str(error))


def _posts(row: Row, finder: PictureFinder, context: str) -> Iterator[Post]:
    """Yield a post for each of a row's pictures, or the reason why it cannot be used."""
    try:
        if row.problem or not (names := fields.pictures(row.fields) or [*filter(None, [row.key])]):
            raise SetupError(row.problem or "names no picture. Give its path under 'image'.")
        own, words = fields.context(row.fields), fields.words(row.fields)
        yield from [Post(str(finder.find(name)), own or context, words=words) for name in names]
    except SetupError as error:
        yield Post(row.where, problem=f"{row.where}: {error}")
