"""Choosing how to read a table."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from tooling.errors import BadInput
from tooling.tables.from_csv import csv_rows
from tooling.tables.from_json import json_rows, looks_like_json
from tooling.tables.rows import Row, field_name
from tooling.tables.text import read_with_damage

_JSON_SUFFIXES = frozenset({".json", ".jsonl", ".ndjson"})
TABLE_SUFFIXES = _JSON_SUFFIXES | {".csv", ".tsv"}
_BRACKET = re.compile(r"^[ \t]*[\[{]", re.MULTILINE)


def read_table(path: Path | str, *, known: Collection[str]) -> Iterator[Row]:
    """The records of a JSONL, JSON, CSV or TSV file. The content counts for more than the suffix.

    `known` holds the column names that the caller understands. They tell the header from title
    rows, and one JSON record from an object of records. Other columns are returned too.

    Raises:
        BadInput: The file as a whole cannot be read. One bad row has a `problem` instead.
    """
    path = Path(path)
    text = _without_fence(read_with_damage(path))
    if not text.strip():
        raise BadInput(f"{path} is empty. Give a file with one record a row.")
    names = frozenset(map(field_name, known))
    if looks_like_json(text) or (path.suffix.lower() in _JSON_SUFFIXES and _BRACKET.search(text)):
        return json_rows(text, path, names)
    return csv_rows(text, path, names)


def _without_fence(text: str) -> str:
    """Drop the Markdown fence around a table copied from a chat, but keep the line numbers."""
    fenced = re.fullmatch(r"(\s*)```\w*(\n.*\n)```\s*", text, re.DOTALL)
    return fenced[1] + fenced[2] if fenced else text
