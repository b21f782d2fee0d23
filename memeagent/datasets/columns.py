"""Which of a table's columns holds what, judged by their names and the first rows."""

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from memeagent.datasets import fields
from memeagent.datasets.labels import Question
from memeagent.datasets.pictures import PictureFinder, folders_near, is_picture_name
from tooling.tables import Chosen, Row, field_name, read_table
from tracebuilder.runtime.errors import SetupError

log = logging.getLogger(__name__)

ROLES = ("image", "reference", "label", "text", "id")

_SAMPLE = 200
_NAMES_TRIED = 20
_QUALIFIERS = {"gold", "golden", "ground", "truth", "gt", "true", "final", "meme", "human"}
_WORDS = {
    "reference": {"explanation", "reference", "interpretation", "meaning", "rationale"},
    "label": {"label", "labels", "class"},
    "text": {"text", "ocr", "transcription", "transcript", "extracted", "corrected", "words"},
}
"""The words for each role. A column may serve it if its name has only these and qualifiers."""


@dataclass(frozen=True)
class Table:
    """An open table of memes, whose columns have been given their roles."""

    rows: Iterator[Row]
    """The rows, in which each column that was chosen for a role has that role's name."""
    finder: PictureFinder
    columns: list[str]
    grades: set[str]
    """Labels that mean yes in this table only."""


def open_table(
    path: Path, needs: Iterable[str] = (), chosen: Chosen = (), question: Question | None = None
) -> Table:
    """Open a table, and work out which column serves each role and where the pictures are.

    Raises:
        SetupError: The table cannot be read, or a needed role fits several columns.
    """
    rows = read_table(path, known={*fields.KNOWN, *(name for _, name in chosen)})
    head = list(islice(rows, _SAMPLE))
    cells: dict[str, list[str]] = {}
    for row in head:
        for name in row.fields:
            cells.setdefault(name, []).extend(fields.cell_texts(row.fields, name))
    taken = _given(path, chosen, cells)
    finder, pictures = _picture_columns(path, cells, taken.get("image"))
    for role in ("image", *needs, "text"):
        if role in taken or (
            role != "image" and any(cells[c] for c in cells if fields.serves(c, role))
        ):
            continue
        found = pictures if role == "image" else _candidates(role, cells, question)
        if len(found) == 1:
            taken[role] = found[0]
        elif found:
            problem = (
                f"{path}: the {role} could be in {' or '.join(map(repr, found))}. "
                f"Choose with --column {role}=NAME."
            )
            if role != "text":
                raise SetupError(problem)
            log.warning("%s", problem)
    grades: set[str] = set()
    if question and question.names(taken.get("label", "")):
        grades = question.grades({*map(fields.tidy_label, cells[taken["label"]])})
    _say(path, taken, cells, needs, finder, grades)
    renamed = (replace(row, fields=_renamed(row.fields, taken)) for row in chain(head, rows))
    return Table(renamed, finder, list(cells), grades)


def _given(path: Path, chosen: Chosen, cells: dict[str, list[str]]) -> dict[str, str]:
    """Return the column that the user named for each role, after checking that it exists."""
    taken: dict[str, str] = {}
    for role, name in chosen:
        if role not in ROLES or role in taken:
            raise SetupError(
                f"--column {role}={name} cannot be used. Name each of {', '.join(ROLES)} "
                "once at most."
            )
        if cells and field_name(name) not in cells:
            raise SetupError(f"{path} has no column {name!r}. It has: {', '.join(cells)}.")
        taken[role] = field_name(name)
    return taken


def _picture_columns(
    path: Path, cells: dict[str, list[str]], given: str | None
) -> tuple[PictureFinder, list[str]]:
    """Return a finder for the table's pictures, and the columns that may name them.

    No columns are returned if the usual or the given column already names pictures in a usual
    place, or if no column names any.
    """
    usual = PictureFinder(path.parent)
    names = {column: list(dict.fromkeys(texts))[:_NAMES_TRIED] for column, texts in cells.items()}
    first = given or next((name for name in fields.COLUMNS["image"] if names.get(name)), "")
    if any(map(usual.look_for, names.get(first, ()))):
        return usual, []
    columns = [c for c in names if c not in _WORDS["label"] and not _are_classes(cells[c])]
    for finders in ([usual], (PictureFinder(path.parent, one) for one in folders_near(path))):
        fits: dict[tuple[Path | None, ...], tuple[tuple[bool, int], PictureFinder, str]] = {}
        for finder in finders:
            for column in [given] if given else columns:
                files = tuple(map(finder.look_for, names.get(column, ())))
                count = sum(map(bool, files))
                has_suffix = any(map(is_picture_name, names.get(column, ())))
                if count and (has_suffix or 2 * count > len(files)):
                    fit = (has_suffix, count), finder, column
                    fits[files] = max(fits.get(files, fit), fit, key=lambda one: one[0])
        if fits:
            most = max(fit for fit, _, _ in fits.values())
            best = [(finder, column) for fit, finder, column in fits.values() if fit == most]
            return _one_folder(path, best)
    return usual, []


def _are_classes(texts: list[str]) -> bool:
    """Whether a column holds class labels: values that repeat, with no suffix or folder.

    Labels such as 0 and 1 could otherwise be taken for the stems of picture files.
    """
    return 2 * len({*texts}) <= len(texts) and all(map(re.compile(r"[^./\\]*").fullmatch, texts))


def _one_folder(
    path: Path, best: list[tuple[PictureFinder, str]]
) -> tuple[PictureFinder, list[str]]:
    """Choose among picture folders that fit equally well, and return its finder and columns.

    A folder that shares a word with the table's name wins: `train.csv` goes with `train_images`,
    even if `test_images` has files of the same names.
    """
    words = set(field_name(path.stem).split("_"))
    alike = [one for one in best if words & {*field_name(one[0].place).split("_")}]
    best = alike or best
    if len(places := sorted({finder.place for finder, _ in best})) > 1:
        raise SetupError(
            f"{path}: the pictures could be those in {' or '.join(places)}. "
            "Put the table in the folder that it describes."
        )
    return best[0][0], [column for _, column in best]


def _candidates(role: str, cells: dict[str, list[str]], question: Question | None) -> list[str]:
    def is_plain(column: str) -> bool:
        words = set(column.split("_")) - _QUALIFIERS
        return bool(words) and words <= _WORDS[role]

    plain = [column for column in cells if cells[column] and is_plain(column)]
    if role != "label" or not question:
        return plain

    def answers(column: str) -> bool:
        return any(question.answer(fields.tidy_label(text)) is not None for text in cells[column])

    named = [column for column in cells if question.names(column) and answers(column)]
    return named or [*filter(answers, plain)] or plain


def _renamed(row: fields.Fields, taken: dict[str, str]) -> dict[str, object]:
    """Return a row with each chosen column under its role's name.

    A chosen column serves that role alone, and other columns for the role are dropped.
    """
    dropped = {name for role in taken for name in row if fields.serves(name, role)}
    dropped |= {column for column in taken.values() if not fields.serves(column, "id")}
    kept = {name: value for name, value in row.items() if name not in dropped}
    return kept | {role: row.get(column) for role, column in taken.items()}


def _say(
    path: Path,
    taken: dict[str, str],
    cells: dict[str, list[str]],
    needs: Iterable[str],
    finder: PictureFinder,
    grades: set[str],
) -> None:
    """Log which column serves each role, unless every column already has its role's name."""
    roles = ("image", *needs, "text", "id")
    usual = {role: next(filter(cells.get, fields.COLUMNS[role]), None) for role in roles}
    columns = {role: column for role, column in (usual | taken).items() if column}
    if finder.place or any(role != column for role, column in columns.items()):
        parts = [f"{role} from {column!r}" for role, column in columns.items()]
        if finder.place:
            parts.append(f"pictures in {finder.place}")
        parts += [f"{label!r} as yes" for label in sorted(grades)]
        log.info("%s: %s.", path.name, ", ".join(parts))
