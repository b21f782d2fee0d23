"""The messages of Telegram Desktop's `result.json`, as rows of pictures and posts."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from memeagent.datasets import fields
from memeagent.datasets.pictures import is_picture_name
from tooling.tables import Row

_SIGNS = ({"from_id"}, {"actor_id"}, {"date_unixtime"}, {"id", "date"})
_REPLACED = {"text", "text_entities", "photo", "file", "file_name", "thumbnail"}


def as_posts(rows: Iterable[Row]) -> Iterator[Row]:
    """Yield the rows, with each Telegram message as a post, unless it has no picture or video."""
    for row in rows:
        said = row.fields
        if not _is_message(said):
            yield row
        elif picture := said.get("photo") or _attachment(said):
            others = {name: value for name, value in said.items() if name not in _REPLACED}
            yield replace(row, fields=others | {"image": picture, "context": _caption(said)})


def _is_message(said: dict[str, Any]) -> bool:
    return (
        said.get("type") in ("message", "service")
        and any(names <= said.keys() for names in _SIGNS)
        and _REPLACED.issuperset(said.keys() & fields.COLUMNS["image"])
    )


def _attachment(said: dict[str, Any]) -> str:
    """Return the path of a picture or video that was sent as a file, or else nothing."""
    file = str(said.get("file") or "")
    # A file that was not exported has a remark in place of its path, which is then reported.
    is_shown = is_picture_name(file) or str(said.get("mime_type")).startswith(("image/", "video/"))
    return file if is_shown else ""


def _caption(said: dict[str, Any]) -> str:
    """Return a message's text. With any formatting or link, it is stored as a list of pieces."""
    text = said.get("text")
    pieces = text if isinstance(text, list) else [text]
    return "".join(str((one.get("text") if isinstance(one, dict) else one) or "") for one in pieces)
