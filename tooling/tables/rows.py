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

Chosen = Sequence[tuple[str, str]]
"""Roles, such as `label`, with the columns that the user named for them."""


@dataclass(frozen=True)
class Row:
    where: str
    """For messages, such as `notes.csv, row 4`."""
    fields: dict[str, Any] = field(default_factory=dict)
    """By lower_snake_case name. Trimmed strings from a CSV file; any JSON value otherwise."""
    key: str | None = None
    """The record's name in a JSON object of records."""
    problem: str | None = None
    """Why the row cannot be read, and the remedy, without `where`. It then has no fields."""


@lru_cache(maxsize=1024)
def field_name(name: str) -> str:
    """`Image Path`, `image-path` and `imagePath` all give `image_path`."""
    name = unicodedata.normalize("NFKC", name).replace("\u200b", "").replace("\ufeff", "")
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return re.sub(r"[\s!-/:-@\[-`{-~]+", "_", name).strip("_")


def parse_cell(value: Any) -> Any:
    """The list that a cell holds, as JSON or as pandas writes it. Other values pass through."""
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        for parse in (json.loads, ast.literal_eval):
            try:
                with warnings.catch_warnings(action="ignore"):
                    return parse(value)
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    return value


def make_row(where: str, pairs: Iterable[tuple[str, Any]], key: str | None = None) -> Row:
    """A row from names as written and their values, or one that says what is wrong with them."""
    fields: dict[str, Any] = {}
    for written, value in pairs:
        name = field_name(written)
        if not name or (name in fields and value in (None, "", fields[name])):
            continue
        if fields.get(name) not in (None, ""):
            problem = f"has two different values for {name!r}. Rename or remove one."
            return Row(where, key=key, problem=problem)
        fields[name] = value
    if re.search("[\ud800-\udfff]", json.dumps([key, fields], ensure_ascii=False, default=str)):
        return Row(where, problem="holds half a character. Type it again.")
    return Row(where, fields, key)
