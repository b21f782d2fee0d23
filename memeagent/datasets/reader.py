"""Reading a data set, and finding all that is wrong with it before any model is called."""

import hashlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from memeagent.datasets import fields
from memeagent.datasets.checklists import checklist
from memeagent.datasets.columns import Need, Table, known_columns, open_table, stated_answers
from memeagent.datasets.inputs import load
from memeagent.datasets.labels import LabelColumn, Question
from memeagent.datasets.pictures import PictureFinder
from memeagent.datasets.records import Dataset, Meme
from tooling.hub_datasets import Hub, is_address
from tooling.languages import detect_language, language_code
from tooling.tables import TABLE_SUFFIXES, Chosen, Row, read_text
from tooling.vision.pictures import find_pictures
from tracebuilder.runtime.errors import SetupError

_PROBLEMS_SHOWN = 5
_SPARE_ROWS = 20
"""For how many rows beyond a limit the pictures are downloaded at first, in case some are bad."""


def read_dataset(
    path: Path | str,
    *,
    need: Need = "reference",
    keyed: bool = False,
    columns: Chosen = (),
    question: Question | None = None,
    limit: int | None = None,
    hub: Hub | None = None,
) -> Dataset:
    """Read a table, a folder or an address, as far as the first `limit` memes that can be used.

    A row is usable when its picture loads and it has what is needed. The others go to `problems`.
    Name and fact keys are read only if `keyed`, and then every usable row must have them.

    Raises:
        SetupError: The file cannot be read, no row is usable, or a row's keys are not.
    """
    fetch = partial((hub or Hub()).local, path, known_columns(columns))
    fetched = limit + _SPARE_ROWS if limit and is_address(path) else None
    path = _metadata_of(fetch(fetched))
    if path.is_dir():
        labels = question and LabelColumn(question, "", stated_answers(columns))
        table = Table(_folder_rows(path, need, labels), PictureFinder(path), [])
    else:
        table = open_table(path, need, columns, question)
    if fields.is_evidence(table.columns):
        raise SetupError(
            f"{path} is evidence data, as in MEMEX: it marks sentences of a passage and has "
            f"no {need} for a meme. Give a data set with the columns 'image' and {need!r}."
        )
    # Beside a reference, a column called "context" tends to hold the answer.
    has_posts = need == "label" or any(role == "context" for role, _ in columns)
    has_posts = has_posts or fields.is_reviewed_draft(table.columns)
    memes: dict[str, Meme] = {}
    problems, bad_keys, answered = [], [], 0
    for number, row in enumerate(table.rows):
        if number == fetched:
            fetch()
            table.finder.forget_listings()
        try:
            meme = _meme(row, table, need, question, has_posts)
            if first := memes.get(meme.id):
                raise SetupError(f"repeats the id {meme.id!r} of {first.where}. Give each its own.")
            load(meme.image)
            _check_is_the_reviewed_picture(row, meme.image)
        except (SetupError, OSError) as error:
            problems.append(f"{row.where}: {error}")
            continue
        try:
            memes[meme.id] = meme.model_copy(update=fields.keys(row.fields)) if keyed else meme
        except SetupError as error:
            bad_keys.append(f"{row.where}: {error}")
        if not question or question.answer(meme.label or "") is not None:
            answered += 1
        if answered == limit:
            break
    if bad_keys:
        heading = f"The keys judge cannot score {path}. Mend these rows, or name another judge:"
        raise SetupError(listing(heading, bad_keys))
    if not memes:
        raise SetupError(_nothing_usable(path, problems, need, table.columns))
    return Dataset(list(memes.values()), problems)


def _metadata_of(path: Path) -> Path:
    """The table in a Hugging Face `imagefolder` or `save_to_disk` folder, or else the path."""
    names = ("metadata.jsonl", "metadata.csv", "metadata.parquet", "data-*-of-*.arrow")
    places = [above + name for name in names for above in ("", "*/")] if path.is_dir() else []
    tables = sorted(table for place in places for table in path.glob(place))
    if len(tables) > 1:
        raise SetupError(listing(f"{path} holds several sets. Name one:", [*map(str, tables)]))
    return tables[0] if tables else path


def _meme(row: Row, table: Table, need: Need, question: Question | None, has_posts: bool) -> Meme:
    if row.problem:
        raise SetupError(row.problem)
    named, *more = fields.pictures(row.fields) or [""]
    if more:
        raise SetupError("has several pictures. Give each its own row.")
    # In an object of records, the key is the picture's name unless the record has one.
    picture, key = (named, row.key) if named else (row.key, None)
    if not picture:
        raise SetupError("names no picture. Give its path under 'image'.")
    references, label = fields.references(row.fields), fields.label(row.fields, question)
    items = checklist(row.fields) if need == "reference" else ()
    if need == "reference" and label and not (references or items):
        raise SetupError("has a label but no reference. Give --task, or add a 'reference'.")
    if not {"reference": references or items, "label": label}.get(need, picture):
        raise SetupError(f"has no {need}. Give one under {need!r}.")
    text = fields.words(row.fields)
    return Meme(
        id=fields.one(row.fields, "id") or key or table.finder.relative_name(picture),
        image=table.finder.find(picture),
        references=references,
        background=fields.background(row.fields),
        description=fields.one(row.fields, "description"),
        text=text,
        language=language_code(fields.keyword(fields.one(row.fields, "language")))
        or detect_language(text)
        or detect_language(" ".join([text, *references[:1]])),
        category=fields.one(row.fields, "category"),
        source=fields.source(row.fields),
        label=label,
        checklist=items,
        context=fields.context(row.fields) if has_posts else "",
        note=fields.one(row.fields, "note") if need == "label" else "",
        where=row.where,
    )


def _folder_rows(folder: Path, need: Need, labels: LabelColumn | None) -> Iterator[Row]:
    """A row for each picture, whose reference or label is all of `a.txt` or `a.png.txt`.

    A folder that is named for a class labels those of its pictures that have no label beside them.
    """

    def plain(text: str) -> str:
        return labels.plain(fields.tidy_label(text)) if labels else text

    def is_label(text: str) -> bool:
        return labels is not None and labels.question.answer(plain(text)) is not None

    notes = {
        (path.parent, path.stem.casefold()): path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() == ".txt"
    }
    for picture in find_pictures(folder):
        name = picture.relative_to(folder).as_posix()
        where = str(folder / name)
        above = name.split("/")[:-1]
        classes = [plain(one) for one in above if is_label(one)]
        keys = [(picture.parent, stem.casefold()) for stem in (picture.name, picture.stem)]
        note = next((notes[key] for key in keys if key in notes), None)
        try:
            text = read_text(note).strip() if note else ""
        except SetupError as error:
            yield Row(where, problem=str(error))
            continue
        if labels and not classes:  # Folders 0, 1 and 2 are as doubtful as such labels.
            labels.check(
                fields.tidy_label(text or "".join(one for one in above if len(one) == 1)), where
            )
        if classes and not is_label(text):
            yield Row(where, {"image": name, "label": classes})
        elif text:
            yield Row(where, {"image": name, need: plain(text)})
        else:
            drafts = ", or correct drafts from `explain --out` with `serve --review`"
            remedy = (
                f"Write it in {picture.stem}.txt beside it{drafts if need == 'reference' else ''}."
            )
            yield Row(where, problem=f"has no {need}. {remedy}")


def _check_is_the_reviewed_picture(row: Row, picture: Path) -> None:
    """Raise `SetupError` if a row is a reviewer's decision on a picture that has been replaced."""
    is_reviewed = "detected" in row.fields or fields.is_reviewed_draft(row.fields)
    wanted = row.fields.get("sha256") if is_reviewed else None
    if wanted and hashlib.sha256(picture.read_bytes()).hexdigest() != wanted:
        raise SetupError(
            f"{picture} is no longer the picture that was reviewed. Put that one back."
        )


def _nothing_usable(path: Path, problems: list[str], need: Need, columns: list[str]) -> str:
    """Return the error message for a data set that has no usable meme."""
    if path.is_dir():
        tables = sorted(
            file.name for file in path.iterdir() if file.suffix.lower() in TABLE_SUFFIXES
        )
        if tables:
            return (
                f"{path} has no picture with its {need} in a .txt file beside it. "
                f"To read a table, name the file itself: {', '.join(tables[:_PROBLEMS_SHOWN])}."
            )
    if not problems:
        return f"{path} holds no memes. Each needs a picture and a {need}."
    message = listing(f"{path} has no usable meme:", problems)
    if columns:
        names = ", ".join(columns)
        message += f"\nIts columns are {names}. --column ROLE=NAME says which holds what."
    return message


def listing(heading: str, problems: list[str]) -> str:
    lines = [heading, *problems[:_PROBLEMS_SHOWN]]
    if len(problems) > _PROBLEMS_SHOWN:
        lines.append(f"and {len(problems) - _PROBLEMS_SHOWN} more.")
    return "\n  ".join(lines)
