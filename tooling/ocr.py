"""Reading the words in a picture, for models and methods that cannot."""

import threading
from collections.abc import Iterable
from functools import cache
from typing import Any

from PIL import Image

from tooling.boxes import Box
from tooling.errors import installed, require
from tooling.images import fit
from tooling.panels import find_panels

_MODULES = ("rapidocr", "onnxruntime")
_MAX_PIXELS = 4_000_000
# The engine keeps the options of the running call on itself.
_LOCK = threading.Lock()


def available() -> bool:
    return installed(*_MODULES)


def read_words(picture: Image.Image) -> str:
    """The picture's text, panel by panel, one line for each line. Empty when it has none.

    Raises:
        BadInput: The `local` extra is not installed.
    """
    require("local", "Reading the words in a picture", *_MODULES)
    picture = fit(picture, _MAX_PIXELS)
    # The detector enlarges the short side to a fixed length, which makes a sliver enormous.
    least = max(picture.size) // 3
    page = Image.new("RGB", (max(picture.width, least), max(picture.height, least)), "gray")
    page.paste(picture)
    with _LOCK:
        result = _engine()(page)
    if not result.txts:
        return ""
    boxes = [Box(*map(int, (*box.min(axis=0), *box.max(axis=0)))) for box in result.boxes]
    # Shapes in a drawing get read as lone characters, though rarely with confidence.
    pieces = [
        (box, text)
        for box, text, score in zip(boxes, result.txts, result.scores, strict=True)
        if len(text) > 1 or score >= 0.9
    ]
    return in_reading_order(pieces, find_panels(picture))


def in_reading_order(pieces: Iterable[tuple[Box, str]], panels: list[Box]) -> str:
    """Join pieces of text into lines, keeping those of panels that stand side by side apart."""
    blocks: dict[int, list[tuple[Box, str]]] = {}
    for box, text in pieces:
        if text.strip():
            blocks.setdefault(_place(box, panels), []).append((box, text.strip()))
    return "\n".join(line for place in sorted(blocks) for line in _lines(blocks[place]))


def _place(text: Box, panels: list[Box]) -> int:
    """Odd numbers are the panels, and even ones the captions before, between and after them."""
    x, y = (text.left + text.right) / 2, (text.top + text.bottom) / 2
    for index, panel in enumerate(panels):
        if panel.left <= x < panel.right and panel.top <= y < panel.bottom:
            return 2 * index + 1
    return 2 * sum(panel.bottom <= y for panel in panels)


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
