"""A table's row, whatever format it came from."""

import ast
import json
import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from tooling.tables.stored import unwrapped

Chosen = Sequence[tuple[str, str]]
"""Pairs of a role, such as `label`, and the column that the user named for it."""

_PROSE_WITHIN = 500
_PROSE = re.compile(r"[^\W\d_]\W* [\W\d]*[^\W\d_]+\W* [\W\d]*[^\W\d_]|[^\x00-\u0dff]{8}")
_NOT_PROSE = re.compile(
    r"""(?is)[^\n]*\.(jpe?g|png|gif|webp)|[\[{][\[{"'].*|.{,30}\d:\d\d:\d\d.{,20}"""
)
"""Matches a picture's name, nested data or a timestamp."""


@dataclass(frozen=True)
class Row:
    """One record of a table, or the reason why it cannot be read."""

    where: str
    """The row's place, for messages, such as `notes.csv, row 4`."""
    fields: dict[str, Any] = field(default_factory=dict)
    """The cells by lower_snake_case column name: trimmed strings from CSV, else any JSON value."""
    key: str | None = None
    """The record's name in a JSON object of records."""
    problem: str | None = None
    """Why the row cannot be read, and the remedy, without `where`. It then has no fields."""


@lru_cache(maxsize=1024)
def field_name(name: str) -> str:
    """Return a column's name in snake case: `Image Path` and `imagePath` give `image_path`."""
    name = unicodedata.normalize("NFKC", name).replace("\u200b", "").replace("\ufeff", "")
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return re.sub(r"[\s!-/:-@\[-`{-~]+", "_", name).strip("_")


def is_prose(text: str) -> bool:
    """Whether a cell holds three words, or as much text in a script without spaces."""
    return bool(_PROSE.search(text[:_PROSE_WITHIN])) and not _NOT_PROSE.fullmatch(text)


def parse_cell(value: Any) -> Any:
    """The list that a cell holds, as JSON or as pandas writes it. Other values pass through."""
    return _parsed(value, "[", "]")


def parse_object(value: Any) -> Any:
    """The object that a cell holds, as JSON or as pandas writes it. Other values pass through."""
    return parsed if isinstance(parsed := _parsed(value, "{", "}"), dict) else value


def _parsed(value: Any, opening: str, closing: str) -> Any:
    if isinstance(value, str) and value.startswith(opening) and value.endswith(closing):
        for parse in (json.loads, ast.literal_eval):
            try:
                with warnings.catch_warnings(action="ignore"):
                    return parse(value)
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    return value


def make_row(where: str, pairs: Iterable[tuple[str, Any]], key: str | None = None) -> Row:
    """Return a row made of column names and values, with a `problem` if they cannot be used."""
    fields: dict[str, Any] = {}
    for written, cell in pairs:
        name, value = field_name(written), unwrapped(cell)
        if not name or (name in fields and value in (None, "", fields[name])):
            continue
        if fields.get(name) not in (None, ""):
            problem = f"has two different values for {name!r}. Rename or remove one."
            return Row(where, key=key, problem=problem)
        fields[name] = value
    if re.search("[\ud800-\udfff]", json.dumps([key, fields], ensure_ascii=False, default=str)):
        return Row(where, problem="holds half a character. Type it again.")
    return Row(where, fields, key)
