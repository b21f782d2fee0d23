"""Reading the words in a picture, for models and methods that cannot."""

import logging
import os
import threading
from collections.abc import Iterable
from functools import cache
from typing import Any

import regex
from PIL import Image

from tooling.hub import installed, require
from tooling.vision import tesseract
from tooling.vision.boxes import Box
from tooling.vision.panels import find_panels
from tooling.vision.pictures import fit
from tooling.vision.places import Place, places_of
from tracebuilder.runtime.errors import warn_once

log = logging.getLogger(__name__)

_MODULES = ("rapidocr", "onnxruntime")
_MAX_PIXELS = 4_000_000
_SURE = 0.8
_LEAST_HEIGHT = 20
_MOST_DOUBTFUL = 12
_CJK = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")
_UNREAD = (
    "Some words in a picture could not be read. For a script other than Latin, Chinese or "
    "Japanese, install Tesseract with its pack, such as tesseract-ocr-rus, -kor or -ara."
)
# The engine keeps the options of the running call on itself.
_LOCK = threading.Lock()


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
    return text_by_place(pieces, panels)


def text_by_place(pieces: Iterable[tuple[Box, str]], panels: list[Box]) -> list[tuple[Place, str]]:
    """Join pieces of text into lines, and return the lines of each place, in reading order."""
    blocks: dict[Place, list[tuple[Box, str]]] = {}
    words = [(box, text.strip()) for box, text in pieces if text.strip()]
    for piece, place in zip(words, places_of([box for box, _ in words], panels), strict=True):
        blocks.setdefault(place, []).append(piece)
    return [(place, "\n".join(_lines(blocks[place]))) for place in sorted(blocks)]


def _lines(pieces: list[tuple[Box, str]]) -> list[str]:
    rows: list[list[tuple[Box, str]]] = []
    for box, text in sorted(
        _columns_joined(pieces), key=lambda piece: piece[0].top + piece[0].bottom
    ):
        if rows and _level(rows[-1][0][0], box):
            rows[-1].append((box, text))
        else:
            rows.append([(box, text)])
    return [" ".join(text for _, text in sorted(row)) for row in rows]


def _columns_joined(pieces: list[tuple[Box, str]]) -> list[tuple[Box, str]]:
    """Return the pieces, with neighbouring columns of vertical text joined from right to left."""
    columns = [(b, text) for b, text in pieces if b.height > 1.5 * b.width and _CJK.search(text)]
    blocks: list[list[tuple[Box, str]]] = []
    for box, text in sorted(columns, key=lambda piece: piece[0].top):
        if blocks and box.top + box.width < max(other.bottom for other, _ in blocks[-1]):
            blocks[-1].append((box, text))
        else:
            blocks.append([(box, text)])
    joined = [
        (block[0][0], "\n".join(text for _, text in sorted(block, reverse=True)))
        for block in blocks
    ]
    return [piece for piece in pieces if piece not in columns] + joined


def _level(a: Box, b: Box) -> bool:
    """Whether two boxes are at the same height, and so on one line."""
    return abs(a.top + a.bottom - b.top - b.bottom) < 0.8 * min(a.height, b.height)


@cache
def _engine() -> Any:
    # Else ONNX Runtime reports to its maker from the moment that it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    from rapidocr import RapidOCR

    class MultiScriptOCR(RapidOCR):  # type: ignore[misc]
        def recognize_txt(self, img: list[Any]) -> Any:
            found = super().recognize_txt(img)
            found.txts, found.scores = _with_other_scripts(img, [*found.txts], [*found.scores])
            return found

    # The default models ship in the wheel. Memes are upright, so no line is turned over.
    return MultiScriptOCR(params={"Global.log_level": "critical", "Global.use_cls": False})


def _with_other_scripts(
    lines: list[Any], texts: list[str], scores: list[float]
) -> tuple[tuple[str, ...], list[float]]:
    """Return the lines' texts and scores, after Tesseract has tried the long, doubtful ones."""
    doubtful = [
        index
        for index, line in enumerate(lines)
        if line.shape[1] >= 2 * line.shape[0] >= 2 * _LEAST_HEIGHT
        and (scores[index] < _SURE or len(texts[index].strip()) < line.shape[1] / line.shape[0] / 2)
    ]
    for index in doubtful[:_MOST_DOUBTFUL]:
        if text := tesseract.read_line(Image.fromarray(lines[index][..., ::-1])):
            texts[index], scores[index] = text, 1.0
        elif lines[index].shape[1] >= 4 * lines[index].shape[0]:
            warn_once(log, _UNREAD)
    return tuple(texts), scores
