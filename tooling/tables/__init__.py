"""Text files and tables, as people and programs save them."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from tooling.tables.binary import arrow_rows, parquet_rows, workbook_rows
from tooling.tables.delimited import csv_rows
from tooling.tables.json_rows import JSON_SUFFIXES, is_json, json_rows
from tooling.tables.rows import Chosen, Row, field_name, is_prose, parse_cell, parse_object
from tooling.tables.shards import shards_of
from tooling.tables.text import read_text
from tracebuilder.runtime.errors import SetupError

__all__ = [
    "TABLE_SUFFIXES",
    "Chosen",
    "Row",
    "field_name",
    "is_prose",
    "parse_cell",
    "parse_object",
    "read_table",
    "read_text",
]

TABLE_SUFFIXES = JSON_SUFFIXES | {".csv", ".tsv", ".xlsx", ".parquet", ".arrow"}

_BY_SIGNATURE = {b"PK\x03\x04": workbook_rows, b"PAR1": parquet_rows, b"\xff" * 4: arrow_rows}


def read_table(path: Path | str, *, known: Collection[str]) -> Iterator[Row]:
    """Return the records of a CSV, TSV, JSON, Excel, Parquet or Arrow file.

    The format is told from the content first, and only then from the suffix. A name such as
    `train-*.parquet` stands for the numbered files of one table.

    `known` holds the column names that the caller understands. They tell the header from title
    rows, and one JSON record from an object of records. Other columns are returned too.

    Raises:
        SetupError: The file as a whole cannot be read. One bad row has a `problem` instead.
    """
    names = frozenset(map(field_name, known))
    first, *others = shards_of(Path(path))
    later = chain.from_iterable(_file_rows(shard, names) for shard in others)
    return chain(_file_rows(first, names), later)


def _file_rows(path: Path, names: frozenset[str]) -> Iterator[Row]:
    reader = None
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
