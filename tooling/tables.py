"""Text files and tables, as people and spreadsheets save them."""

import ast
import csv
import json
import logging
import re
import unicodedata
import warnings
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import chardet

from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.files import MAX_BYTES, SAVE_AS_UTF8, read_unicode

log = logging.getLogger(__name__)


_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "mac-roman", "koi8-r"),
    *("gb18030", "big5", "cp932", "euc-jp", "cp949", "ascii"),
)
"""Those that editors and spreadsheets save. Among all that it knows, chardet picks rare ones."""
_LEAST_CONFIDENCE = 0.005
_JSON_SUFFIXES = frozenset({".json", ".jsonl", ".ndjson"})
TABLE_SUFFIXES = _JSON_SUFFIXES | {".csv", ".tsv"}
_BRACKET = re.compile(r"^[ \t]*[\[{]", re.MULTILINE)

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_DECLARED = re.compile(r'\s*"?sep=(.)"?[,;\t ]*\n', re.IGNORECASE)
# Space after a closing quote is common in typed files, and the strict parser refuses it.
_PADDED_QUOTE = r'(?<=[^"]") +(?={}|$)'

_GAP = re.compile(r"(?:[\s,\x1e]+|(?:#|//)[^\n]*)*+")
"""What may stand between records: space, commas, record separators and comment lines."""
_START = re.compile(r'\{\s*["}]|\[\s*[{\]]')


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


def _make_row(where: str, pairs: Iterable[tuple[str, Any]], key: str | None = None) -> Row:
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
    if re.search("[\ud800-\udfff]", json.dumps([key, fields], ensure_ascii=False)):
        return Row(where, problem="holds half a character. Type it again.")
    return Row(where, fields, key)


def read_text(path: Path | str) -> str:
    """The text of a user's file, in whichever usual encoding it was saved.

    Raises:
        SetupError: The file is missing, too large, not text, or in an encoding that cannot be told.
    """

    def encoding_of(data: bytes) -> str:
        ranked = chardet.detect_all(
            data, ignore_threshold=True, include_encodings=_ENCODINGS, max_bytes=MAX_BYTES
        )
        # A few accents fit several code pages, and the Western one is by far the commonest.
        found = max(
            ranked, key=lambda f: f["confidence"] + 0.01 * (f["encoding"] == "Windows-1252")
        )
        if not (encoding := found["encoding"]) or data.startswith(b"{\\rtf"):
            kind = "rich text" if encoding else found["mime_type"]
            raise SetupError(f"{path} is not a text file ({kind}). {SAVE_AS_UTF8}")
        if found["confidence"] < _LEAST_CONFIDENCE:
            raise SetupError(f"{path} is not UTF-8, nor in a known encoding. {SAVE_AS_UTF8}")
        if not encoding.lower().startswith(("utf", "ascii")):
            notice = "%s is not UTF-8, so it was read as %s. If that is wrong: %s"
            log.warning(notice, path, encoding, SAVE_AS_UTF8)
        return encoding

    return read_unicode(Path(path), encoding_of)


def read_table(path: Path | str, *, known: Collection[str]) -> Iterator[Row]:
    """The records of a JSONL, JSON, CSV or TSV file. The content counts for more than the suffix.

    `known` holds the column names that the caller understands. They tell the header from title
    rows, and one JSON record from an object of records. Other columns are returned too.

    Raises:
        SetupError: The file as a whole cannot be read. One bad row has a `problem` instead.
    """
    path = Path(path)
    text = _without_fence(read_text(path))
    if not text.strip():
        raise SetupError(f"{path} is empty. Give a file with one record a row.")
    names = frozenset(map(field_name, known))
    opens_as_json = _START.match(text, _skip_gap(text, 0))
    if opens_as_json or (path.suffix.lower() in _JSON_SUFFIXES and _BRACKET.search(text)):
        return _json_rows(text, path, names)
    return _csv_rows(text, path, names)


def _without_fence(text: str) -> str:
    """Drop the Markdown fence around a table copied from a chat, but keep the line numbers."""
    fenced = re.fullmatch(r"(\s*)```\w*(\n.*\n)```\s*", text, re.DOTALL)
    return fenced[1] + fenced[2] if fenced else text


def _csv_rows(text: str, path: Path, known: frozenset[str]) -> Iterator[Row]:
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
        raise SetupError(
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
            yield _make_row(where, zip_longest(header[:width], cells[:width], fillvalue=""))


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


class _Object(dict[str, Any]):
    """Keeps repeated names, of which a plain dict would silently drop all but the last."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


_decode = json.JSONDecoder(object_pairs_hook=_Object).raw_decode


def _json_rows(text: str, path: Path, known: frozenset[str]) -> Iterator[Row]:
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


def _holds_records(value: Any, known: frozenset[str]) -> bool:
    """Whether this is the list in a wrapper such as `{"version": 1, "data": [...]}`."""
    return isinstance(value, list) and any(
        isinstance(item, dict) and known.intersection(map(field_name, item)) for item in value
    )


def _line_rows(text: str, name: str) -> Iterator[Row]:
    """One value after another. A record may span lines, as `jq` writes them."""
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
        for item in value if _is_list_of_objects(value) else [value]:
            yield _row(where, item)
        at = end if isinstance(value, dict | list) else _line_end(text, at)


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _row(where: str, value: Any, key: str | None = None) -> Row:
    if not isinstance(value, _Object):
        return Row(where, key=key, problem='is not a JSON object. Write it as {"name": "value"}.')
    return _make_row(where, value.pairs, key)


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
