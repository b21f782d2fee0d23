"""Reading a meme's fields from a row, whose columns have our names or a public data set's."""

import math
import re
import unicodedata
from collections.abc import Collection, Mapping
from typing import Any

from memeagent.datasets.labels import Question
from memeagent.datasets.records import LONGEST_CONTEXT, Keys
from tooling.tables import parse_cell
from tracebuilder.runtime.errors import SetupError

# The first name of each is ours. The rest are common, or come from MemeIntent, PunMemeCN,
# MemeCap, MultiOFF and MemeBench.
COLUMNS = {
    "id": ("id", "meme_id", "post_id"),
    "image": (
        *("image", "img", "image_path", "image_name", "image_file", "img_path", "img_fname"),
        *("picture", "file_name", "filename", "file", "path"),
    ),
    "reference": (
        *("reference", "references", "explanation", "explanations", "reference_explanation"),
        *("meme_explanation", "meme_captions", "intents", "intent", "checked_gt"),
    ),
    "background": ("background", "bks", "knowledge_facts"),
    "checklist": ("checklist", "eval_checklist"),
    "description": ("description", "image_caption", "img_captions"),
    "text": ("text", "ocr_text", "caption_1", "sentence", "caption", "visual_ocr"),
    "language": ("language", "lang", "meta_language"),
    "category": ("category", "meme_type", "meta_domain"),
    "source": ("source", "source_url", "url", "link"),
    "label": ("label",),
    "context": ("context", "post_text", "tweet_text", "message_text", "tweet", "message", "post"),
    "note": ("note",),
    "name_keys": ("name_keys",),
    "fact_keys": ("fact_keys",),
}
KNOWN = frozenset(name for names in COLUMNS.values() for name in names)
NESTED = frozenset({"knowledge_facts", "visual_ocr", "meta_language", "meta_domain"})
"""The names that are also looked for inside an object, as `meta_language` is in `meta`."""

_NUMBERED_REFERENCE = re.compile(r"(?:reference|explanation)s?_?\d+")
_BULLET = re.compile(r"^\s*[*•-](?:\s+|$)")
# What spreadsheets, databases and pandas write for an empty cell.
_NO_VALUE = frozenset({"#N/A", "N/A", "n/a", "NULL", "null", "NaN", "nan", "\\N", "<NA>"})
_FORMULA_ERROR = re.compile(r"#(NAME\?|(DIV/0|REF|VALUE|NUM|NULL|ERROR)!)")
_LABELS = {"non-offensiv": "non-offensive"}  # As MultiOFF spells it.

Fields = Mapping[str, Any]


def one(fields: Fields, field: str) -> str:
    """The first value under any of a field's names."""
    return next((text for name in COLUMNS[field] for text in _texts(fields, name)), "")


def references(fields: Fields) -> tuple[str, ...]:
    names = [*COLUMNS["reference"], *filter(_NUMBERED_REFERENCE.fullmatch, fields)]
    return tuple(dict.fromkeys(text for name in names for text in _listed(fields, name)))


def background(fields: Fields) -> tuple[str, ...]:
    """Return the background statements: one for each item of a list or each line of a cell."""
    texts = [text for name in COLUMNS["background"] for text in _listed(fields, name)]
    lines = [line for text in texts for line in _lines(text)]
    # MemeCap's references often explain the post's title together with the picture.
    if "meme_captions" in fields:
        lines += [f"It was posted under the title: {title}" for title in _texts(fields, "title")]
    return tuple(lines)


def statements(fields: Fields, name: str) -> list[str]:
    """Return the items of a list, each on one line, or else the lines of a cell."""
    texts = _listed(fields, name)
    if isinstance(parse_cell(fields.get(name)), list):
        return [" ".join(text.split()) for text in texts]
    return [line for text in texts for line in _lines(text)]


def _lines(text: str) -> list[str]:
    return [*filter(None, (_BULLET.sub("", line).strip() for line in text.split("\n")))]


def words(fields: Fields) -> str:
    """The words in the picture. A list holds one item for each caption."""
    return _joined(fields, "text")


def _joined(fields: Fields, field: str) -> str:
    return next(filter(None, ("\n".join(_texts(fields, name)) for name in COLUMNS[field])), "")


def pictures(fields: Fields) -> list[str]:
    """The names of the row's pictures. A post may have a list of them."""
    return next(filter(None, (_listed(fields, name) for name in COLUMNS["image"])), [])


def context(fields: Fields) -> str:
    if len(text := _joined(fields, "context")) > LONGEST_CONTEXT:
        raise SetupError(f"has a context of over {LONGEST_CONTEXT:,} characters. Shorten it.")
    return text


def source(fields: Fields) -> str:
    texts = (text for name in COLUMNS["source"] for text in _texts(fields, name))
    return next((text for text in texts if re.match("(?i)https?://", text)), "")


def label(fields: Fields, question: Question | None = None) -> str | None:
    """Return the row's label, or `None` if it has none.

    Of several labels, it is the one that answers the question. The others may name targets or
    kinds.
    """
    labels = [*filter(None, map(tidy_label, _listed(fields, "label")))]
    if question and len(labels) > 1:
        answers = {question.answer(one): one for one in labels}
        labels = [one for answer, one in answers.items() if answer is not None] or labels[:1]
    if len(labels) > 1:
        raise SetupError("has several labels. Give one.")
    return labels[0] if labels else None


def tidy_label(text: str) -> str:
    text = re.sub(r"^(\d+)([.,]0+)?(e\+?0+)?$", r"\1", keyword(text))
    return _LABELS.get(text, text)


def serves(column: str, field: str) -> bool:
    numbered = field == "reference" and _NUMBERED_REFERENCE.fullmatch(column)
    return column in COLUMNS[field] or bool(numbered)


def cell_texts(fields: Fields, name: str) -> list[str]:
    """Return the texts in a row's cell, or none if the cell holds nested data."""
    try:
        return _listed(fields, name)
    except SetupError:
        return []


def keys(fields: Fields) -> dict[str, Keys]:
    names, facts = _keys(fields, "name_keys"), _keys(fields, "fact_keys")
    if len(names) != len(facts):
        raise SetupError(
            f"has {len(names)} lists in 'name_keys' and {len(facts)} in 'fact_keys'. "
            "Give each character one of each."
        )
    return {"name_keys": names, "fact_keys": facts}


def _keys(fields: Fields, name: str) -> Keys:
    """Return the keys in a column, as a list of spellings for each character.

    A flat list is refused, because it could be two characters, or two spellings of one.
    """
    form = 'Give a list of spellings for each character, as in [["Kermit", "科米"], ["Piggy"]].'
    value = parse_cell(fields.get(name))
    if value == [] or (not isinstance(value, list | dict) and not _texts(fields, name)):
        raise SetupError(f"has no {name!r}. {form}")
    if not isinstance(value, list) or not all(map(_is_list_of_text, value)):
        raise SetupError(f"{name!r} is not a list of lists of text. {form}")
    if not all(spellings and all(map(str.strip, spellings)) for spellings in value):
        raise SetupError(f"{name!r} holds an empty list or spelling. Fill it in, or remove it.")
    return tuple(tuple(map(_whole, spellings)) for spellings in value)


def keyword(text: str) -> str:
    """A label or a code without its case, a closing full stop or full-width letters."""
    return unicodedata.normalize("NFKC", text).lower().rstrip(".。")


def is_reviewed_draft(columns: Collection[str]) -> bool:
    """Whether `serve --review` wrote these references, whose `context` is always the post."""
    return "draft_digest" in columns


def is_evidence(columns: list[str]) -> bool:
    """Whether the table is MEMEX's, whole or split into sentences."""
    return {"sentences", "labels"} <= {*columns} or {"sentence", "relevance"} <= {*columns}


def _listed(fields: Fields, name: str) -> list[str]:
    """Return the texts in a cell, which may hold a list written as JSON or as pandas writes it."""
    items = parse_cell(fields.get(name))
    return _texts({name: [*map(_whole, items)]} if _is_list_of_text(items) else fields, name)


def _is_list_of_text(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _whole(text: str) -> str:
    """Return the text with `?` for each lone surrogate, which an escape can spell but not save."""
    return text.encode("utf-8", "replace").decode("utf-8")


def _texts(fields: Fields, name: str) -> list[str]:
    value = fields.get(name)
    texts = []
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict | list):
            raise SetupError(f"{name!r} holds nested data. Give text, or a list of texts.")
        if item is None or (isinstance(item, float) and not math.isfinite(item)):
            continue
        if isinstance(item, float) and item.is_integer():
            item = int(item)
        text = re.sub(r"\r\n?", "\n", str(item)).strip()
        if text and text not in _NO_VALUE and not _FORMULA_ERROR.fullmatch(text):
            texts.append(text)
    return texts
