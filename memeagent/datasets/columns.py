"""Which of a table's columns holds what. Where its names leave a doubt, the user is asked."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Literal

from memeagent.datasets import fields, telegram
from memeagent.datasets.labels import SAY_WHICH, LabelColumn, Question
from memeagent.datasets.picture_columns import picture_columns
from memeagent.datasets.pictures import PictureFinder
from tooling.tables import Chosen, Row, field_name, is_prose, parse_object, read_table
from tracebuilder.runtime.errors import SetupError

log = logging.getLogger(__name__)

ROLES = ("image", "reference", "label", "text", "context", "checklist", "id")

Need = Literal["reference", "label", "picture", "post"]
"""What each row is read for. A `post` is a picture with its context."""

Cells = dict[str, list[str]]
"""The texts of each column in the first rows."""
Taken = dict[str, list[str]]
"""The columns that serve each role."""

_SAMPLE = 200
_ANSWERS = {"yes": 1, "no": 0}
_ANSWER_KEYS = ("reference", "checklist")
_MAY_REPEAT = ("reference", "text", "context")
_MAY_BE_NONE = ("text", "context", "checklist")
_QUALIFIERS = {"gold", "golden", "ground", "truth", "gt", "true", "final", "meme", "human", "is"}
_WORDS = {
    "reference": {"explanation", "reference", "interpretation", "meaning", "rationale"},
    "label": {"label", "labels", "class"},
    "text": {"text", "ocr", "transcription", "transcript", "extracted", "corrected", "words"},
}
"""The words for each role. A column may serve it if its name has only these and qualifiers."""
_LABEL_FILLERS = {*_QUALIFIERS, *_WORDS["label"], "speech", "detection", "text", "name"}
_POST_NAME = re.compile(r"(comment|body|content|reply|title|caption)s?(_text)?")
"""The names under which even a word or two may be the post."""
_NUMBER = re.compile(r"s?_?\d*$")


@dataclass(frozen=True)
class Table:
    """An open table of memes, whose columns have been given their roles."""

    rows: Iterator[Row]
    """The rows, in which each column that was chosen for a role has that role's name."""
    finder: PictureFinder
    columns: list[str]


def open_table(
    path: Path, need: Need, chosen: Chosen = (), question: Question | None = None
) -> Table:
    """Open a table, and work out which column serves each role and where the pictures are.

    Raises:
        SetupError: The table cannot be read, or it does not show which column serves a role.
    """
    stated = stated_answers(chosen)
    chosen = [(role, name) for role, name in chosen if role not in _ANSWERS]
    nested = fields.NESTED.union(field_name(name) for _, name in chosen)
    posts = telegram.as_posts(read_table(path, known=known_columns(chosen)))
    rows = (_with_nested(row, nested) for row in posts)
    head = list(islice(rows, _SAMPLE))
    cells: Cells = {}
    for row in head:
        for name in row.fields:
            cells.setdefault(name, []).extend(fields.cell_texts(row.fields, name))
    taken = _given(path, chosen, cells)
    if fields.is_reviewed_draft(cells):
        taken.setdefault("context", ["context"])
    finder, pictures = picture_columns(path, cells, next(iter(taken.get("image", ())), None))
    if fields.is_evidence(list(cells)) and need != "post":
        return Table(iter(()), finder, list(cells))
    found = {"image": _only(path, "image", pictures) if "image" not in taken else []}
    spare = {name: texts for name, texts in cells.items() if name not in chain(*taken.values())}
    if "text" not in taken:
        found["text"] = _text_column(path, spare)
    if need == "reference" and need not in taken:
        found[need] = _reference_column(path, spare)
    if need == "label" and need not in taken:
        found[need] = _label_column(path, head, spare, question, stated)
    taken |= {role: columns for role, columns in found.items() if columns}
    labels = None
    if question and need == "label":
        labels = LabelColumn(question, _subject(taken.get("label", ["label"])[0]), stated)
    head = [_renamed(row, taken, labels, finder) for row in head]
    unread = [*dict.fromkeys(name for row in head for name in _unread(row, need, taken))]
    _ask_for_context(path, head, need, taken, unread)
    _say(path, taken, cells, need, finder, labels, unread)

    def rest() -> Iterator[Row]:
        for row in (_renamed(row, taken, labels, finder) for row in rows):
            for name in _unread(row, need, taken, but=unread):
                log.warning("%s: %r is not read. --column ROLE=NAME reads it.", row.where, name)
                unread.append(name)
            yield row

    return Table(chain(head, rest()), finder, list(cells))


def known_columns(chosen: Chosen = ()) -> set[str]:
    return {*fields.KNOWN, *(name for role, name in chosen if name and role not in _ANSWERS)}


def _with_nested(row: Row, wanted: frozenset[str]) -> Row:
    """Return a row in which the wanted parts of its objects are columns too."""
    found = {
        name: value
        for column, cell in row.fields.items()
        if isinstance(parts := parse_object(cell), dict)
        for part, value in parts.items()
        if (name := field_name(f"{column}.{part}")) in wanted
    }
    return replace(row, fields=found | row.fields) if found else row


def stated_answers(chosen: Chosen) -> dict[str, int]:
    """Return the answer for each label that `--column yes=` or `--column no=` names."""
    pairs = {(fields.tidy_label(name), _ANSWERS[role]) for role, name in chosen if role in _ANSWERS}
    stated = dict(pairs)
    if stated and (len(stated) < len(pairs) or len({*stated.values()}) == 1):
        raise SetupError(f"Some labels must mean yes, and others no. {SAY_WHICH}")
    return stated


def _given(path: Path, chosen: Chosen, cells: Cells) -> Taken:
    """Return the columns that the user named for each role. An empty name means that none does."""
    taken: Taken = {}
    for role, name in chosen:
        if role not in ROLES or (role in taken and role not in _MAY_REPEAT):
            raise SetupError(
                f"--column {role}={name} cannot be used. Name each of {', '.join(ROLES)}, and "
                f"repeat only {', '.join(_MAY_REPEAT)}."
            )
        if cells and (name or role not in _MAY_BE_NONE) and field_name(name) not in cells:
            raise SetupError(f"{path} has no column {name!r}. It has: {', '.join(cells)}.")
        taken.setdefault(role, []).extend([field_name(name)] if name else [])
    return taken


def _which(path: Path, role: str, columns: Iterable[str]) -> SetupError:
    return SetupError(
        f"{path}: the {role} could be in {' or '.join(map(repr, columns))}. "
        f"Choose with --column {role}=NAME."
    )


def _only(path: Path, role: str, columns: list[str]) -> list[str]:
    if len(columns) > 1:
        raise _which(path, role, columns)
    return columns


def _alike(role: str, cells: Cells) -> list[str]:
    """Return the filled columns whose names have only the role's words and qualifiers."""
    words = {column: set(column.split("_")) - _QUALIFIERS for column in cells if cells[column]}
    return [column for column in words if words[column] and words[column] <= _WORDS[role]]


def _text_column(path: Path, cells: Cells) -> list[str]:
    if any(map(cells.get, fields.COLUMNS["text"])):
        return []
    alike = _alike("text", cells)
    return _only(path, "text", [column for column in alike if "corrected" in column] or alike)


def _reference_column(path: Path, cells: Cells) -> list[str]:
    """Return the reference's column, or none if it has a usual name.

    Two names are a doubt even if both are usual, since one may hold a model's explanations.
    """
    usual = [column for column in cells if cells[column] and fields.serves(column, "reference")]
    alike = [column for column in _alike("reference", cells) if not usual or _is_gold(column)]
    names = {_NUMBER.sub("", column): column for column in (*usual, *alike)}
    found = _only(path, "reference", list(names.values()))
    return [] if usual else found


def _is_gold(column: str) -> bool:
    return not _QUALIFIERS.isdisjoint(column.split("_"))


def _subject(column: str) -> str:
    return "_".join(word for word in column.split("_") if word not in _LABEL_FILLERS)


def _label_column(
    path: Path, head: Sequence[Row], cells: Cells, question: Question | None, stated: dict[str, int]
) -> list[str]:
    """Return the column whose name says that it holds the true labels and nothing else.

    Raises:
        SetupError: Several such columns disagree, or a name such as `predicted_hateful` says more.
    """
    if not question:
        return [] if cells.get("label") else _only(path, "label", _alike("label", cells))

    def is_related(word: str) -> bool:
        return word in _WORDS["label"] or question.names(word)

    def answers(column: str) -> list[int | None]:
        labels = LabelColumn(question, _subject(column), stated)
        found = (map(fields.tidy_label, fields.cell_texts(row.fields, column)) for row in head)
        said = ({question.answer(labels.plain(one)) for one in row} - {None} for row in found)
        return [one.pop() if len(one) == 1 else None for one in said]

    named = (
        c for c in cells if any(map(is_related, c.split("_"))) or c in ("ground_truth", "gold")
    )
    related = {column: said for column in named if {*(said := answers(column))} - {None}}
    sure = [c for c in related if LabelColumn(question, _subject(c), stated).one_means is not None]
    disagree = any({0, 1} <= {*row} for row in zip(*(related[c] for c in sure), strict=True))
    if disagree or ("label" not in sure and len(sure) < len(related)):
        raise _which(path, "label", related)
    if not sure:
        # Its labels cannot be read, and each row's problem will say how to name them.
        for_task = [c for c in cells if cells[c] and question.names(_subject(c))]
        return (
            [] if cells.get("label") else _only(path, "label", _alike("label", cells) or for_task)
        )
    return [max(sure, key=lambda column: (-related[column].count(None), column == "label"))]


def _renamed(row: Row, taken: Taken, labels: LabelColumn | None, finder: PictureFinder) -> Row:
    """Return a row with each chosen column under its role's name, and its labels made plain.

    A chosen column serves that role alone, and other columns for the role are dropped.
    """
    cells = row.fields
    dropped = {name for role in taken for name in cells if fields.serves(name, role)}
    dropped |= {column for column in chain(*taken.values()) if not fields.serves(column, "id")}
    kept = {name: value for name, value in cells.items() if name not in dropped}
    for role, columns in taken.items():
        several = [text for column in columns for text in fields.cell_texts(cells, column)]
        kept[role] = cells.get(columns[0]) if len(columns) == 1 else several
    if labels and (given := [*map(fields.tidy_label, fields.cell_texts(kept, "label"))]):
        # A row of totals has no picture, and says nothing about the other rows' labels.
        names = [text for name in fields.COLUMNS["image"] for text in fields.cell_texts(kept, name)]
        if any(map(finder.look_for, names or [row.key or ""])):
            for label in given:
                labels.check(label, row.where)
        kept["label"] = [*map(labels.plain, given)]
    return row if row.problem else replace(row, fields=kept)


def _unread(row: Row, need: Need, taken: Taken, but: Sequence[str] = ()) -> Iterator[str]:
    """Yield the columns that hold prose in this row which nothing reads."""
    shown = ("text", "context") if need in ("label", "post") or "context" in taken else ("text",)
    read = [
        next(filter(None, (fields.cell_texts(row.fields, n) for n in fields.COLUMNS[role])), [])
        for role in shown
    ]
    others = {*fields.COLUMNS} - {"text", "context"}
    if need == "post":  # Some sites' exports keep the post under `description`.
        others -= {"description", "note"}
    for name in row.fields:
        counts = _has_letters if need == "post" and _POST_NAME.fullmatch(name) else is_prose
        prose = filter(counts, [] if name in but else fields.cell_texts(row.fields, name))
        is_new = any(text not in chain(*read) for text in prose)
        if is_new and not any(fields.serves(name, role) for role in others):
            yield name


def _has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))


def _ask_for_context(
    path: Path, head: Sequence[Row], need: Need, taken: Taken, unread: list[str]
) -> None:
    """Stop if no column is known to hold the post, and one that would be left out may hold it."""
    columns = {name for row in head for name in row.fields}
    # Beside a reference, other prose tends to give away the answer.
    has_references = any(fields.serves(c, role) for c in columns for role in _ANSWER_KEYS)
    if need not in ("label", "post") or "context" in columns or (need == "post" and has_references):
        return
    has_pictures = columns.intersection(fields.COLUMNS["image"]) or any(row.key for row in head)
    if not has_pictures or (need == "label" and need not in columns):
        return  # The rows' own problems say more.
    posts = (fields.cell_texts(row.fields, n) for row in head for n in fields.COLUMNS["context"])
    if any(map(is_prose, chain(*posts))):
        return
    transcripts = _alike("text", {name: [name] for name in unread}) if "text" in taken else []
    if doubts := [name for name in unread if name not in transcripts and name != "note"]:
        raise SetupError(
            f"{path}: the words in {' and '.join(map(repr, doubts))} would not reach the model. "
            f"Give --column context={doubts[0]} for the post around the meme, "
            f"--column text={doubts[0]} for the words in it, or --column context= for no post."
        )


def _say(
    path: Path,
    taken: Taken,
    cells: Cells,
    need: Need,
    finder: PictureFinder,
    labels: LabelColumn | None,
    unread: list[str],
) -> None:
    """Log which column serves each role, unless every column already has its role's name."""
    roles = ["image", need, "text", *(["context"] if need in ("label", "post") else []), "id"]
    usual = {r: [*filter(cells.get, fields.COLUMNS[r])][:1] for r in roles if r in fields.COLUMNS}
    if need == "reference":
        usual["checklist"] = [name for name in fields.COLUMNS["checklist"] if name in cells][:1]
    columns = {role: names for role, names in (usual | taken).items() if names}
    more = [f"pictures in {finder.place}"] if finder.place else []
    if labels and labels.is_negated:
        more.append("1 as no and 0 as yes")
    if unread:
        more.append(f"nothing from {' or '.join(map(repr, unread))}")
    if more or any([role] != names for role, names in columns.items()):
        parts = [f"{role} from {' and '.join(map(repr, names))}" for role, names in columns.items()]
        log.info("%s: %s.", path.name, ", ".join([*parts, *more]))
