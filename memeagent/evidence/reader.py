"""Reading evidence data: a row for each sentence, a row for each meme, or background statements."""

import logging
import re
import unicodedata
from pathlib import Path
from typing import Any

from memeagent.datasets import fields
from memeagent.datasets.pictures import PictureFinder
from memeagent.datasets.reader import listing
from memeagent.evidence.cases import Evidence, GradedMeme, wording
from tooling.sentences import split_sentences
from tooling.tables import Row, parse_cell, read_table
from tooling.vision import ocr
from tooling.vision.pictures import load_picture
from tracebuilder.runtime.errors import SetupError

log = logging.getLogger(__name__)

_GRADE_COLUMNS = ("relevance", "grade", "grades", "labels", "label")
_KNOWN = fields.KNOWN | {"sentences", "context", "meme", *_GRADE_COLUMNS}
_GRADES = {
    **dict.fromkeys(("0", "no", "false", "irrelevant", "not relevant"), 0),
    **dict.fromkeys(("1", "yes", "true", "partly relevant", "partially relevant"), 1),
    **dict.fromkeys(("2", "relevant", "fully relevant"), 2),
}

Graded = list[tuple[str, int]]


def read_evidence(path: Path) -> Evidence:
    """Read a file of evidence data. Rows with the same picture and words make one case.

    OCR supplies the words of a picture that has none in the file.

    Raises:
        SetupError: The file cannot be read, or no row is usable.
    """
    if path.is_dir():
        raise SetupError(
            f"{path} is a folder. Name the JSONL or CSV file that holds the sentences."
        )
    rows = list(read_table(path, known=_KNOWN))
    if not rows:
        raise SetupError(f"{path} has no rows. Give one for each sentence or each meme.")
    derived = _is_derived(path, rows)
    finder = PictureFinder(path.parent)
    memes: dict[Path, dict[str, Graded]] = {}
    problems, without = [], 0
    for row in rows:
        try:
            if row.problem:
                raise SetupError(row.problem)
            graded = _background(row) if derived else _graded(row)
            if not graded:
                without += 1
                continue
            # In MultiOFF, `sentence` is the meme's words. Here it is the candidate.
            words = fields.words(row.fields if derived else row.fields | {"sentence": None})
            picture = _picture(row, finder)
            if picture not in memes:
                load_picture(picture)
        except (SetupError, OSError) as error:
            problems.append(f"{row.where}: {error}")
        else:
            captions = memes.setdefault(picture, {})
            # Spreadsheets often hold a meme's words only in its first row.
            captions.setdefault(words or next(reversed(captions), ""), []).extend(graded)
    if not memes:
        lines = problems or ["No row has a background statement. Add some."]
        raise SetupError(listing(f"{path} has no usable sentence:", lines))
    if without:
        log.info("%s: left out %d of %d memes for lack of background.", path, without, len(rows))
    return Evidence(path, _cases(memes, derived), derived, problems)


def _is_derived(path: Path, rows: list[Row]) -> bool:
    columns = {name for row in rows for name in row.fields}
    if columns & {"sentence", "sentences", "context"} and columns & set(_GRADE_COLUMNS):
        return False
    if columns and not columns & set(fields.COLUMNS["background"]):
        raise SetupError(
            f"{path} has no graded sentences. Give the columns 'image', 'text', 'sentence' and "
            "'relevance', or 'image', 'text' and 'background'."
        )
    return True


def _cases(memes: dict[Path, dict[str, Graded]], derived: bool) -> list[GradedMeme]:
    cases = []
    for captions in memes.values():
        if "" in captions and len(captions) > 1:
            wordless = captions.pop("")
            captions[next(iter(captions))][:0] = wordless
    if unread := sum("" in captions for captions in memes.values()):
        log.info("Reading the words of the pictures that have no 'text': %d.", unread)
    for picture, captions in memes.items():
        for words, graded in captions.items():
            if derived:
                graded = list({wording(text): (text, grade) for text, grade in graded}.values())
            sentences, grades = zip(*graded, strict=True)
            words = words or ocr.read_words(load_picture(picture))
            cases.append(GradedMeme(picture, words, sentences, grades))
    return cases


def _picture(row: Row, finder: PictureFinder) -> Path:
    if name := fields.one(row.fields, "image") or row.key:
        return finder.find(name)
    raise SetupError("names no picture. Give its path under 'image'.")


def _background(row: Row) -> Graded:
    return [(statement, 1) for statement in fields.background(row.fields)]


def _graded(row: Row) -> Graded:
    given = [name for name in _GRADE_COLUMNS if name in row.fields]
    # Only the first column counts: `label` beside an empty `relevance` is about the meme.
    value = row.fields[given[0]] if given else None
    if value in (None, "", []):
        raise SetupError("has no grade. Give 0, 1 or 2 under 'relevance'.")
    if "sentence" in row.fields:
        sentences, grades = [_text(row.fields["sentence"])], [_grade(value)]
    else:
        sentences = _sentences(row.fields)
        items = _list(value) or re.split(r"[\s,;|]+", str(value).strip("[] "))
        grades = [_grade(item) for item in items]
    if len(sentences) != len(grades):
        raise SetupError(
            f"has {len(sentences)} sentences and {len(grades)} grades. Give one grade for each."
        )
    graded = [(text, grade) for text, grade in zip(sentences, grades, strict=True) if text]
    if not graded:
        raise SetupError("has no sentence. Give one under 'sentence'.")
    return graded


def _sentences(row: fields.Fields) -> list[str]:
    value = row.get("sentences") or row.get("context")
    if items := _list(value):
        return [_text(item) for item in items]
    if row.get("sentences") and _text(value).startswith("["):
        raise SetupError("has a list under 'sentences' that cannot be read. Mend its quotes.")
    return split_sentences(_text(value))


def _list(value: Any) -> list[Any]:
    """Return the items of a cell's list, written as JSON or as pandas writes it, or else none."""
    return items if isinstance(items := parse_cell(value), list) else []


def _text(value: Any) -> str:
    if isinstance(value, dict | list):
        raise SetupError("holds nested data where a sentence should be. Give text.")
    return fields.words({"text": value})


def _grade(value: Any) -> int:
    written = "" if isinstance(value, dict | list) else fields.label({"label": value}) or ""
    written = "".join(str(unicodedata.decimal(char, char)) for char in written)
    if (grade := _GRADES.get(re.sub(r"[\s_-]+(?<=\w.)", " ", written))) is None:
        raise SetupError(f"has the grade {str(value)[:40]!r}. Give 0, 1 or 2.")
    return grade
