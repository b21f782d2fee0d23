"""Records from CSV and its relatives."""

import csv
import re
from collections.abc import Iterator
from itertools import islice, zip_longest
from pathlib import Path

from tooling.errors import BadInput
from tooling.tables.rows import Row, field_name, make_row
from tooling.tables.text import MAX_BYTES

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_DECLARED = re.compile(r'\s*"?sep=(.)"?[,;\t ]*\n', re.IGNORECASE)
# Space after a closing quote is common in typed files, and the strict parser refuses it.
_PADDED_QUOTE = r'(?<=[^"]") +(?={}|$)'


def csv_rows(text: str, path: Path, known: frozenset[str]) -> Iterator[Row]:
    """Rows are numbered as a spreadsheet shows them: titles, the header and blank rows count."""
    csv.field_size_limit(MAX_BYTES)
    separators = _SEPARATORS
    if (declared := _DECLARED.match(text)) and declared[1] not in '" ':
        separators, text = declared[1], text[declared.end() :]
    lines = [line + "\n" for line in text.split("\n")]
    best, separator, header_row, header = 0, "", 0, list[str]()
    for candidate in separators:
        for number, cells in enumerate(islice(_records(lines, candidate), _HEADER_WITHIN), 1):
            if cells and (score := len(known.intersection(map(field_name, cells)))) > best:
                best, separator, header_row, header = score, candidate, number, cells
    if not header:
        first = next((line.strip() for line in lines if line.strip()), "")
        raise BadInput(
            f"{path} has no header row; it starts with {first[:60]!r}. Add a row that names the "
            f"columns. Known names: {', '.join(sorted(known))}."
        )
    return _rows(_records(lines, separator), path.name, header, header_row)


def _rows(
    records: Iterator[list[str] | None], name: str, header: list[str], header_row: int
) -> Iterator[Row]:
    width = max(column for column, cell in enumerate(header, 1) if cell)
    for number, cells in islice(enumerate(records, 1), header_row, None):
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
        elif any(cells) and cells != header:
            yield make_row(where, zip_longest(header[:width], cells[:width], fillvalue=""))


def _records(lines: list[str], separator: str) -> Iterator[list[str] | None]:
    """Each record's cells, or `None` for a line whose quotes are broken.

    Reading goes on at the very next line, so that an open quote cannot swallow later rows.
    """
    at = 0
    while at < len(lines):
        rest = (lines[index] for index in range(at, len(lines)))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            cells: list[str] | None = next(reader)
            at += reader.line_num
        except csv.Error:
            cells = _typed_record(lines[at].rstrip("\n"), separator)
            at += 1
        yield cells and [cell.strip() for cell in cells]


def _typed_record(line: str, separator: str) -> list[str] | None:
    """A line that breaks CSV's quoting rules but can still mean only one thing."""
    tidy = re.sub(_PADDED_QUOTE.format(re.escape(separator)), "", line)
    try:
        return next(csv.reader([tidy], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        cells = line.split(separator)
        # Quotes that pair up within each cell are part of its text, as in: "Fine," he says.
        return cells if all(cell.count('"') % 2 == 0 for cell in cells) else None
