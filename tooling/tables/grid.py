"""Cells in rows and columns: finding the header, and the records below it."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from tooling.tables.rows import Row, field_name, make_row
from tracebuilder.runtime.errors import SetupError

Cells = list[str] | None
"""The cells of one row, or `None` for a line whose quotes are broken."""

_HEADER_WITHIN = 50
_PICTURE = re.compile(r"(?i).+\.(jpe?g|png|gif|webp)")


class Header(NamedTuple):
    """A row that may be the header. Of two such rows, the one that compares greater is likelier."""

    known: int
    """How many of its cells are known column names."""
    filled: int
    """How many of its cells are not empty."""
    number: int
    cells: list[str]


def find_header(records: Iterable[Cells], known: frozenset[str]) -> Header | None:
    """Return the row that names the columns, or `None` if no row near the top does.

    It need not be the first row, because titles may stand above it. The earliest full row with a
    known name wins, because a data cell further down may happen to hold one too.
    """
    rows: list[Header] = []
    above_pictures = False
    for number, cells in enumerate(islice(records, _HEADER_WITHIN), 1):
        if not cells or not (filled := sum(map(bool, cells))):
            continue
        if above_pictures := filled > 1 and any(map(_PICTURE.fullmatch, cells)):
            break
        rows.append(Header(len(known.intersection(map(field_name, cells))), filled, number, cells))
    widest = max((row.filled for row in rows), default=0)
    if full := next((row for row in rows if row.known and row.filled == widest), None):
        return full
    best = max(rows, key=lambda row: (row.known, row.filled), default=None)
    return best if best and (best.known or (above_pictures and best.filled > 1)) else None


def no_header(path: Path, first: str, known: frozenset[str]) -> SetupError:
    return SetupError(
        f"{path} has no header row with a known name; it starts with {first[:60]!r}. If those "
        "are the columns' names, say what each holds with --column ROLE=NAME, such as --column "
        f"text=NAME. If not, add a row that names them. Known names: {', '.join(sorted(known))}."
    )


def rows_below(header: Header, records: Iterable[Cells], name: str) -> Iterator[Row]:
    """Yield the records below the header.

    They are numbered as a spreadsheet shows them: titles, the header and blank rows count.
    """
    names = header.cells
    width = max(column for column, cell in enumerate(names, 1) if cell)
    for number, cells in islice(enumerate(records, 1), header.number, None):
        where = f"{name}, row {number}"
        if cells is None:
            problem = 'has a quote that is not closed. Write a quote inside a cell as "".'
            yield Row(where, problem=problem)
        elif any(cells[width:]):
            problem = (
                f"has {len(cells)} cells where the header has {width}. "
                "Put quotes around a cell that holds the separator."
            )
            yield Row(where, problem=problem)
        elif any(cells) and cells != names:
            yield make_row(where, zip_longest(names[:width], cells[:width], fillvalue=""))
