"""The messages of Telegram Desktop's `result.json`, as rows of pictures and posts."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from memeagent.datasets.pictures import is_picture_name
from tooling.tables import Row


def as_posts(rows: Iterable[Row]) -> Iterator[Row]:
    """Yield the rows, with each Telegram message as a post, unless it has no picture or video."""
    for row in rows:
        said = row.fields
        has_sender = "from_id" in said or "actor_id" in said or "date_unixtime" in said
        if not has_sender or said.get("type") not in ("message", "service") or "image" in said:
            yield row
        elif picture := said.get("photo") or _attachment(said):
            added = {name: said[name] for name in ("id", "label", "note") if name in said}
            yield replace(row, fields={"image": picture, "context": _caption(said), **added})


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
