"""JSON and JSON Lines: a list of records, an object of records, or an object of columns."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tooling.tables.rows import Row, field_name, make_row
from tracebuilder.runtime.errors import SetupError

JSON_SUFFIXES = frozenset({".json", ".jsonl", ".ndjson"})

_BRACKET = re.compile(r"^[ \t]*[\[{]", re.MULTILINE)
_GAP = re.compile(r"(?:[\s,\x1e]+|(?:#|//)[^\n]*)*+")
"""What may stand between records: space, commas, record separators and comment lines."""
_START = re.compile(r'\{\s*["}]|\[\s*[{\]]')


def is_json(text: str, path: Path) -> bool:
    named_so = path.suffix.lower() in JSON_SUFFIXES
    return bool(_START.match(text, _skip_gap(text, 0)) or (named_so and _BRACKET.search(text)))


class _Object(dict[str, Any]):
    """A JSON object that also keeps its `pairs`, since a dict drops repeated names silently."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


_decode = json.JSONDecoder(object_pairs_hook=_Object).raw_decode


def json_rows(text: str, path: Path, known: frozenset[str]) -> Iterator[Row]:
    start = _skip_gap(text, 0)
    try:
        document, end = _decode(text, start)
    except (ValueError, RecursionError) as error:
        # A second record at the start of a line means JSON Lines whose first row is bad.
        if text.startswith("[", start) or not re.search(r'\n\{\s*"', text[start:]):
            line = f", line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
            raise SetupError(f"{path}{line}: {_explain(error)}") from error
    else:
        if _skip_gap(text, end) == len(text):
            line_number = text.count("\n", 0, start) + 1
            return _document_rows(document, path, known, line_number)
    return _line_rows(text, path.name)


def _document_rows(document: Any, path: Path, known: frozenset[str], line: int) -> Iterator[Row]:
    if isinstance(document, list):
        return (_row(f"{path.name}, row {n}", item) for n, item in enumerate(document, 1))
    if not isinstance(document, _Object):
        raise SetupError(f"{path} holds no records. Give a JSON list of objects.")
    if isinstance(chats := document.get("chats"), dict) and _is_list_of(dict, chats.get("list")):
        # Telegram's export of a whole account holds each chat as its export of one chat does.
        held = (
            chat["messages"] for chat in chats["list"] if _is_list_of(dict, chat.get("messages"))
        )
        return _document_rows([one for messages in held for one in messages], path, known, line)
    if records := _from_columns(document, known):
        return _document_rows(records, path, known, line)
    tables = [name for name, value in document.pairs if _holds_records(value, known)]
    own = {field_name(name) for name, value in document.pairs if not isinstance(value, dict)}
    if len(tables) == 1 and (len(document) == 1 or field_name(tables[0]) not in known):
        return _document_rows(document[tables[0]], path, known, line)
    if own & known:
        return iter([_row(f"{path.name}, row {line}", document)])
    if tables:
        raise SetupError(
            f"{path} holds several tables ({', '.join(tables)}). Save each on its own."
        )
    return (_row(f"{path.name}, entry {key!r}", item, key) for key, item in document.pairs)


def _from_columns(document: _Object, known: frozenset[str]) -> list[_Object]:
    """The records of a table that is stored column by column, as pandas and Arrow write it."""
    names, values = document.get("columns"), document.get("data")
    if _is_list_of(str, names) and _is_list_of(list, values):
        return [_Object([*zip(names or (), row, strict=False)]) for row in values or ()]
    columns = list(document.values())
    if not known.intersection(map(field_name, document)):
        return []
    if _is_list_of(list, columns) and len(columns) > 1 and len({*map(len, columns)}) == 1:
        return [_Object([*zip(document, row, strict=True)]) for row in zip(*columns, strict=True)]
    if not _is_list_of(dict, columns) or known.intersection(map(field_name, columns[0])):
        return []
    index = dict.fromkeys(key for column in columns for key in column)
    return [_Object([(name, cells.get(key)) for name, cells in document.pairs]) for key in index]


def _holds_records(value: Any, known: frozenset[str]) -> bool:
    """Whether this is the list in a wrapper such as `{"version": 1, "data": [...]}`."""
    return isinstance(value, list) and any(
        isinstance(item, dict) and known.intersection(map(field_name, item)) for item in value
    )


def _line_rows(text: str, name: str) -> Iterator[Row]:
    """Yield the rows of a JSON Lines text. A record may span lines, as `jq` writes them."""
    at, line, counted = 0, 1, 0
    while (at := _skip_gap(text, at)) < len(text):
        line, counted = line + text.count("\n", counted, at), at
        where = f"{name}, row {line}"
        try:
            value, end = _decode(text, at)
        except (ValueError, RecursionError) as error:
            yield Row(where, problem=_explain(error))
            at = _line_end(text, at)
            continue
        for item in value if _is_list_of(dict, value) else [value]:
            yield _row(where, item)
        at = end if isinstance(value, dict | list) else _line_end(text, at)


def _is_list_of(kind: type, value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def _row(where: str, value: Any, key: str | None = None) -> Row:
    if not isinstance(value, _Object):
        return Row(where, key=key, problem='is not a JSON object. Write it as {"name": "value"}.')
    return make_row(where, value.pairs, key)


def _explain(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        return f"is not valid JSON ({cause}). Check its quotes, commas and brackets."
    return "is nested too deeply or holds a huge number. Simplify it."


def _skip_gap(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    return gap.end() if gap else at


def _line_end(text: str, at: int) -> int:
    end = text.find("\n", at)
    return len(text) if end < 0 else end
