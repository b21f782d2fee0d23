"""Entries from the rows of a table, whatever its columns are called."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from tooling.library.entries import Entry, SourceEntry, SourceProblem, digest, storable
from tooling.tables import Chosen, Row, field_name, parse_cell, read_table
from tooling.tables.downloaded import address_of, check_may_name
from tracebuilder.runtime.errors import SetupError

log = logging.getLogger(__name__)

Columns = dict[str, list[str]]

_COLUMNS = {
    "id": ("id",),
    "title": ("title", "name", "term", "headword", "word", "phrase"),
    "text": (
        *("text", "about", "description", "content", "body", "summary", "note", "notes"),
        "definition",
    ),
    "url": ("url", "link", "page_url", "source_url"),
    "aliases": ("aliases", "alias", "alternate_names", "alternative_names", "keywords", "tags"),
    "kind": ("kind", "type", "category"),
    "entity": ("entity", "character"),
    "image": ("image", "picture", "img", "image_path", "image_url", "file_name", "filename"),
}
_MEANINGS = ("meaning", "meanings", "definition")
"""The columns that make a table a glossary."""
_OF_GLOSSARIES = {
    "title": ("meme", "slang", "expression", "idiom"),
    "text": (*_MEANINGS, "origin", "etymology", "usage", "example", "examples"),
    "kind": ("type_en",),
}
"""Further names for each role, which have it only in a glossary."""
_CONTROL = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0e-\x1f\x7f-\x9f]")
_SAMPLE = 200
_WORDS = re.compile(r"(?is)(?!https?://|(?:true|false)$|\S+\.\w{2,4}$).*?[^\W\d_]")
"""Matches a cell that has a letter, and is not an address, a file name or a truth value."""
_PROSE = re.compile(r"\w\W* +\W*\w+\W* +\W*\w|[^\x00-\u0dff]{8}")
"""Matches three words, or as much text in a script without spaces."""
_OF_GAPS = ("need", "memes", "run_id")
"""The columns that a run's `gaps.csv` has beside an entry's."""
_NOT_KNOWLEDGE = (*_OF_GAPS, "licence", "license", "credit", "author", "attribution")
"""Columns that are never taken for an entry's text."""
_MAX_TITLE = 300
_TITLE_FROM_TEXT = 60


def read_rows(path: Path, chosen: Chosen = ()) -> Iterator[SourceEntry | SourceProblem]:
    seen: Counter[str] = Counter()
    row = None
    try:
        rows = read_table(path, known=known_columns(chosen))
        head = list(islice(rows, _SAMPLE))
        columns = _columns(path, head, chosen)
        for row in chain(head, rows):
            if row.problem:
                yield SourceProblem(f"{row.where}: {row.problem}")
                continue
            record = _record(row, columns, path)
            if isinstance(record, SourceEntry):
                # Rows that share an id are different entries, not versions of one.
                seen[record.key] += 1
                record = replace(record, key=f"{seen[record.key]}:{record.key}")
            yield record
    except SetupError as error:
        yield SourceProblem(str(error))
    else:
        if row is None:
            yield SourceProblem(f"{path} has no rows. Give a file with one entry a row.")


def known_columns(chosen: Chosen = ()) -> set[str]:
    return {*chain(*_COLUMNS.values()), *_MEANINGS, *(name for _, name in chosen)}


def _columns(path: Path, head: list[Row], chosen: Chosen) -> Columns:
    """Return the columns that serve each role, and warn of any column of prose that is left out."""
    cells: dict[str, list[str]] = defaultdict(list)
    for name, value in chain.from_iterable(row.fields.items() for row in head):
        cells[name] += filter(None, [as_text(value)])
    given: dict[str, list[str]] = defaultdict(list)
    for role, name in chosen:
        if role not in _COLUMNS:
            raise SetupError(f"There is no role {role!r}. Choose from: {', '.join(_COLUMNS)}.")
        if field_name(name) not in cells:
            raise SetupError(f"{path} has no column {name!r}. It has: {', '.join(cells)}.")
        given[role].append(field_name(name))
    named = set(chain(*given.values()))
    more = _OF_GLOSSARIES if any(map(cells.get, _MEANINGS)) else {}
    columns: Columns = {
        role: [name for name in (*names, *more.get(role, ())) if name not in named]
        for role, names in _COLUMNS.items()
    }
    columns |= given
    used = {*chain(*columns.values()), *_NOT_KNOWLEDGE}
    spare = [name for name in cells if name not in used and any(map(_WORDS.match, cells[name]))]
    prose = [name for name in spare if any(map(_PROSE.search, cells[name]))]
    choose = "Give --column text=NAME for each that you want."
    if any(map(cells.get, columns["text"])):
        if prose and "text" not in given:
            log.warning("%s: left out %s. %s", path.name, ", ".join(map(repr, prose)), choose)
    elif len(texts := prose or spare) == 1:
        log.info("%s: text from %r.", path.name, texts[0])
        columns["text"] = texts
    elif texts:
        problem = f"{path}: the text could be in {' or '.join(map(repr, texts))}. {choose}"
        if prose:
            raise SetupError(problem)
        log.warning("%s", problem)
    naming = chain(*(columns[role] for role in ("title", "entity", "id", "image")))
    if head and not head[0].key and not any(map(cells.get, naming)):
        others = [name for name in spare if name not in (*prose, *columns["text"])]
        columns["title"] = _title_column(path, {name: cells[name] for name in others}, len(head))
    return columns


def _title_column(path: Path, others: dict[str, list[str]], rows: int) -> list[str]:
    """Return the column that has other words in every row, for rows that nothing else names."""
    names = [name for name, cells in others.items() if len(set(cells)) == rows]
    if len(names) > 1:
        listed = " or ".join(map(repr, names))
        raise SetupError(f"{path}: the title could be in {listed}. Give --column title=NAME.")
    if names:
        log.info("%s: title from %r.", path.name, names[0])
    return names


def _record(row: Row, columns: Columns, path: Path) -> SourceEntry | SourceProblem:
    fields, key, where = row.fields, row.key, row.where

    def values(role: str) -> list[object]:
        return [fields[name] for name in columns[role] if as_text(fields.get(name))]

    def first(column: str) -> str:
        return next(map(as_text, values(column)), "")

    try:
        picture = _picture(first("image"), path.parent)
    except SetupError as error:
        return SourceProblem(f"{where}: {error}")
    text = "\n".join(dict.fromkeys(map(as_text, values("text"))))
    entity = _whole_number(first("entity"))
    title = first("title") or title_from_name(key or "") or entity
    if not (title or text or picture):
        return SourceProblem(
            f"{where} has no title, text or image. Name its columns so "
            f"(it has: {', '.join(fields) or 'none'})."
        )
    id = _whole_number(first("id")) or key or slug(title)
    if not id:
        id = picture.stem if isinstance(picture, Path) else digest(text, picture)[:12]
    if not title:
        named = picture.stem if isinstance(picture, Path) else "" if text else id
        title = title_from_name(named) or text[:_TITLE_FROM_TEXT]
    entry = make_entry(
        id,
        title,
        text,
        url=first("url"),
        aliases=[alias for value in values("aliases") for alias in as_list(value)],
        kind=first("kind"),
        entity=entity,
    )
    key = entry.id
    if "need" in fields and "memes" in fields:
        # Each run writes a new table of gaps to the same path, and its rows replace no others.
        key += f":{as_text(fields.get('run_id')) or digest(text, first('image'))}"
    return SourceEntry(entry, source_name(path), storable(key), where, picture)


def make_entry(
    id: str,
    title: str,
    text: str = "",
    *,
    url: str = "",
    aliases: list[str] | None = None,
    kind: str = "",
    entity: str = "",
) -> Entry:
    """An entry that is safe to store and to print, and whose names fit on a line."""

    def plain(words: str) -> str:
        return _CONTROL.sub("", re.sub(r"\r\n?|[\v\f\x85]", "\n", storable(words))).strip()

    def line(words: str) -> str:
        return " ".join(plain(words).split())[:_MAX_TITLE]

    return Entry(
        id=line(id) or "entry",
        title=line(title) or line(id),
        text=plain(text),
        url=plain(url) or None,
        aliases=tuple(dict.fromkeys(filter(None, map(line, aliases or [])))),
        kind=line(kind) or None,
        entity=line(entity) or None,
    )


def as_text(value: object) -> str:
    if isinstance(value, list):
        return "\n".join(filter(None, map(as_text, value)))
    if isinstance(value, dict):
        return as_text(list(value.values()))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip()


def as_list(value: object) -> list[str]:
    """Return the texts in a list, or in one cell that holds several names."""
    if isinstance(value := parse_cell(value), list):
        return [text for text in map(as_text, value) if text]
    text = as_text(value)
    if text.startswith("[") and text.endswith("]"):  # Typed without its quotes.
        return [part.strip(" '\"") for part in text[1:-1].split(",")]
    return re.split(r"[;|；\n]" if re.search(r"[;|；\n]", text) else r"[,，、]", text)


def title_from_name(name: str) -> str:
    return " ".join(re.split(r"[-_\s]+", name)).strip()


def slug(title: str) -> str:
    return "-".join(re.sub(r"[!-/:-@\[-`{-~]", " ", title.lower()).split())[:80]


def source_name(path: Path) -> str:
    return address_of(path) or storable(str(path.resolve()))


def _whole_number(cell: str) -> str:
    """Return a cell without the `.0` that a spreadsheet adds to a name such as 12."""
    return re.sub(r"^(\d+)\.0$", r"\1", cell)


def _picture(cell: str, folder: Path) -> Path | str | None:
    if not cell or cell.lower().startswith(("http://", "https://")):
        return cell or None
    path = folder / storable(cell.replace("\\", "/"))
    # A `filename` column may as well name the document that the row came from.
    if path.suffix.lower() in {".txt", ".md", ".pdf", ".html"}:
        return None
    check_may_name(folder, path)
    return path
