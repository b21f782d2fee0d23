"""The pictures that `explain` and `detect` work through, each with the text posted beside it."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from memeagent.datasets import fields
from memeagent.datasets.columns import known_columns, open_table
from memeagent.datasets.inputs import expand
from memeagent.datasets.pictures import PictureFinder
from tooling.hub_datasets import Hub, is_address
from tooling.tables import TABLE_SUFFIXES, Chosen, Row
from tooling.tables.shards import shards_of
from tracebuilder.runtime.errors import SetupError


class Post(NamedTuple):
    source: str
    context: str = ""
    problem: str | None = None
    """Why a table's row cannot be used. `source` is then the row's place."""
    words: str = ""
    """The words in the picture, where a table gives them."""


def is_table(source: str) -> bool:
    path = Path(source)
    return path.suffix.lower() in TABLE_SUFFIXES and os.path.isfile(shards_of(path)[0])  # noqa: PTH113


def downloaded(sources: Iterable[str], hub: Hub, columns: Chosen = ()) -> list[str]:
    """Return the sources, with the downloaded table or folder in place of each address."""
    known = known_columns(columns)
    return [str(hub.local(source, known)) if is_address(source) else source for source in sources]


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
