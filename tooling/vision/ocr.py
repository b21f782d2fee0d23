"""Reading the words in a picture, for models and methods that cannot."""

import threading
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from PIL import Image

from tooling.hub import installed, require
from tooling.vision.boxes import Box
from tooling.vision.panels import find_panels
from tooling.vision.pictures import fit

_MODULES = ("rapidocr", "onnxruntime")
_MAX_PIXELS = 4_000_000
# The engine keeps the options of the running call on itself.
_LOCK = threading.Lock()


class Place(NamedTuple):
    """Where some words stand. Places sort in reading order."""

    panel: int
    """Counted from 1. For words outside the panels, how many panels end above them."""
    outside: bool


def available() -> bool:
    return installed(*_MODULES)


def read_words(picture: Image.Image) -> str:
    """The picture's text, panel by panel, one line for each line. Empty when it has none.

    Raises:
        SetupError: The `local` extra is not installed.
    """
    return "\n".join(text for _, text in read_by_panel(picture, find_panels(picture)))


def read_by_panel(picture: Image.Image, panels: list[Box]) -> list[tuple[Place, str]]:
    """The text of each panel that has any, and of the captions between them, in reading order."""
    require("local", "Reading the words in a picture", *_MODULES)
    width, picture = picture.width, fit(picture, _MAX_PIXELS)
    # The detector enlarges the short side to a fixed length, which makes a sliver enormous.
    least = max(picture.size) // 3
    page = Image.new("RGB", (max(picture.width, least), max(picture.height, least)), "gray")
    page.paste(picture)
    with _LOCK:
        result = _engine()(page)
    if not result.txts:
        return []
    corners = result.boxes * (width / picture.width)
    boxes = [Box(*map(int, (*box.min(axis=0), *box.max(axis=0)))) for box in corners]
    # Shapes in a drawing get read as lone characters, though rarely with confidence.
    pieces = [
        (box, text)
        for box, text, score in zip(boxes, result.txts, result.scores, strict=True)
        if len(text) > 1 or score >= 0.9
    ]
    return _by_place(pieces, panels)


def _by_place(pieces: Iterable[tuple[Box, str]], panels: list[Box]) -> list[tuple[Place, str]]:
    blocks: dict[Place, list[tuple[Box, str]]] = {}
    for box, text in pieces:
        if text.strip():
            blocks.setdefault(_place(box, panels), []).append((box, text.strip()))
    return [(place, "\n".join(_lines(blocks[place]))) for place in sorted(blocks)]


def _place(text: Box, panels: list[Box]) -> Place:
    x, y = (text.left + text.right) / 2, (text.top + text.bottom) / 2
    for index, panel in enumerate(panels):
        if panel.left <= x < panel.right and panel.top <= y < panel.bottom:
            return Place(index + 1, outside=False)
    return Place(sum(panel.bottom <= y for panel in panels), outside=True)


def _lines(pieces: list[tuple[Box, str]]) -> list[str]:
    rows: list[list[tuple[Box, str]]] = []
    for box, text in sorted(pieces, key=lambda piece: piece[0].top + piece[0].bottom):
        if rows and _level(rows[-1][0][0], box):
            rows[-1].append((box, text))
        else:
            rows.append([(box, text)])
    return [" ".join(text for _, text in sorted(row)) for row in rows]


def _level(a: Box, b: Box) -> bool:
    return abs(a.top + a.bottom - b.top - b.bottom) < 0.8 * min(a.height, b.height)


@cache
def _engine() -> Any:
    from rapidocr import RapidOCR

    # The default models ship in the wheel. Memes are upright, so no line is turned over.
    return RapidOCR(params={"Global.log_level": "critical", "Global.use_cls": False})
