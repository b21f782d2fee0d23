"""One record of a table, whatever the file's format."""

import json
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tooling.tables.text import DAMAGE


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


def field_name(name: str) -> str:
    """`Image Path`, `image-path` and `imagePath` all give `image_path`."""
    name = unicodedata.normalize("NFKC", name).replace("\u200b", "").replace("\ufeff", "")
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return re.sub(r"[\s!-/:-@\[-`{-~]+", "_", name).strip("_")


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
    if DAMAGE.search(json.dumps([key, fields], ensure_ascii=False)):
        problem = "holds a character that is damaged or not UTF-8. Type it again."
        return Row(where, problem=problem)
    return Row(where, fields, key)
