"""Which of a table's columns names the pictures, judged by the files that its cells lead to."""

import re
from pathlib import Path

from memeagent.datasets import fields
from memeagent.datasets.pictures import PictureFinder, folders_near, is_picture_name
from tooling.tables import field_name
from tracebuilder.runtime.errors import SetupError

_NAMES_TRIED = 20
_LABELS = ("label", "labels", "class")


def picture_columns(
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
    columns = [c for c in names if c not in _LABELS and not _are_classes(cells[c])]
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
