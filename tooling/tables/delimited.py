"""CSV and TSV, as spreadsheets save them and as people type them."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from tooling.tables.grid import Cells, find_header, no_header, rows_below
from tooling.tables.rows import Row
from tracebuilder.runtime.files import MAX_BYTES

_SEPARATORS = ",;\t|"
_ROW_WITHIN = re.compile(r"\n[^\t\n]+\t")
_DECLARED = re.compile(r'\s*"?sep=(.)"?[,;\t ]*\n', re.IGNORECASE)
# Space after a closing quote is common in typed files, and the strict parser refuses it.
_PADDED_QUOTE = r'(?<=[^"]") +(?={}|$)'


def csv_rows(text: str, path: Path, known: frozenset[str]) -> Iterator[Row]:
    """Return the rows of a CSV or TSV text, split at the separator that gives the best header."""
    csv.field_size_limit(MAX_BYTES)
    separators = _SEPARATORS
    if (declared := _DECLARED.match(text)) and declared[1] not in '" ':
        separators, text = declared[1], text[declared.end() :]
    lines = [line + "\n" for line in text.split("\n")]
    headers = {
        one: head for one in separators if (head := find_header(_records(lines, one), known))
    }
    if not headers:
        raise no_header(path, next((line.strip() for line in lines if line.strip()), ""), known)
    separator = max(headers, key=lambda one: headers[one][:2])
    return rows_below(headers[separator], _records(lines, separator), path.name)


def _records(lines: list[str], separator: str) -> Iterator[Cells]:
    """Each record's cells, or `None` for a line whose quotes are broken.

    Reading goes on at the very next line, so that an open quote cannot swallow later rows.
    """
    at = 0
    while at < len(lines):
        rest = (lines[index] for index in range(at, len(lines)))
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            cells: Cells = next(reader)
            # Tabs and a line break inside one cell are rows that two stray quotes enclose.
            if separator == "\t" and any(map(_ROW_WITHIN.search, cells or ())):
                raise csv.Error
            at += reader.line_num
        except csv.Error:
            cells = _typed_record(lines[at].rstrip("\n"), separator)
            at += 1
        yield cells and [cell.strip() for cell in cells]


def _typed_record(line: str, separator: str) -> Cells:
    """Return the cells of a line that breaks CSV's quoting rules, or `None` if it is ambiguous."""
    tidy = re.sub(_PADDED_QUOTE.format(re.escape(separator)), "", line)
    try:
        return next(csv.reader([tidy], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        cells = line.split(separator)
        # Quotes that pair up within each cell are part of its text, as in: "Fine," he says.
        return cells if all(cell.count('"') % 2 == 0 for cell in cells) else None
