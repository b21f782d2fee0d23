"""Text files and tables, as people and programs save them."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from tooling.tables.binary import arrow_rows, parquet_rows, workbook_rows
from tooling.tables.delimited import csv_rows
from tooling.tables.json_rows import JSON_SUFFIXES, is_json, json_rows
from tooling.tables.rows import Chosen, Row, field_name, is_prose, parse_cell
from tooling.tables.text import read_text
from tracebuilder.runtime.errors import SetupError

__all__ = [
    "TABLE_SUFFIXES",
    "Chosen",
    "Row",
    "field_name",
    "is_prose",
    "parse_cell",
    "read_table",
    "read_text",
]

TABLE_SUFFIXES = JSON_SUFFIXES | {".csv", ".tsv", ".xlsx", ".parquet", ".arrow"}

_BY_SIGNATURE = {b"PK\x03\x04": workbook_rows, b"PAR1": parquet_rows, b"\xff" * 4: arrow_rows}


def read_table(path: Path | str, *, known: Collection[str]) -> Iterator[Row]:
    """Return the records of a CSV, TSV, JSON, Excel, Parquet or Arrow file.

    The format is told from the content first, and only then from the suffix.

    `known` holds the column names that the caller understands. They tell the header from title
    rows, and one JSON record from an object of records. Other columns are returned too.

    Raises:
        SetupError: The file as a whole cannot be read. One bad row has a `problem` instead.
    """
    path, names, reader = Path(path), frozenset(map(field_name, known)), None
    if path.is_file():  # A pipe can be read only once.
        with suppress(OSError), path.open("rb") as file:
            reader = _BY_SIGNATURE.get(file.read(4))
    if reader:
        return reader(path, names)
    text = _without_fence(read_text(path))
    if not text.strip():
        raise SetupError(f"{path} is empty. Give a file with one record a row.")
    return (json_rows if is_json(text, path) else csv_rows)(text, path, names)


def _without_fence(text: str) -> str:
    """Drop the Markdown fence around a table copied from a chat, but keep the line numbers."""
    fenced = re.fullmatch(r"(\s*)```\w*(\n.*\n)```\s*", text, re.DOTALL)
    return fenced[1] + fenced[2] if fenced else text
