"""Laying out an animation, a very tall screenshot or a search's hits as one picture."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

_TALL_ASPECT = 4
_TALL_PIXELS = 2048
_CELL = 240
_LABEL = 28


def contact_sheet(frames: Sequence[Image.Image]) -> Image.Image:
    """Return one picture of the frames in reading order, two to a row when there are four."""
    if len(frames) == 1:
        return frames[0]
    wide = frames[0].width > frames[0].height
    return _grid(frames, 2 if len(frames) == 4 else 1 if wide else len(frames))


def labelled_sheet(pictures: Mapping[str, Image.Image]) -> Image.Image:
    """Return one picture of them all at one size, each under its label of a few ASCII letters."""
    font, cells = ImageFont.load_default(_LABEL - 8), []
    for label, picture in pictures.items():
        cell = Image.new("RGB", (_CELL, _LABEL + _CELL))
        cell.paste(ImageOps.pad(picture, (_CELL, _CELL), color="white"), (0, _LABEL))
        ImageDraw.Draw(cell).text((6, _LABEL // 2), label, "white", font, anchor="lm")
        cells.append(cell)
    return _grid(cells, len(cells) if len(cells) < 4 else math.ceil(len(cells) / 2))


def fold(picture: Image.Image) -> Image.Image:
    """Cut a very tall picture into columns set side by side. Any other is returned as it is.

    Servers and embedders cap the long side, which would leave a strip too thin to read.
    """
    width, height = picture.size
    if height <= max(_TALL_PIXELS, _TALL_ASPECT * width) or width < 100:
        return picture
    count = round(math.sqrt(height / width))
    reach = height // count // 10
    cuts = [_quiet_row(picture, height * n // count, reach) for n in range(1, count)]
    spans = pairwise([0, *cuts, height])
    return _grid([picture.crop((0, top, width, bottom)) for top, bottom in spans], count)


def _quiet_row(picture: Image.Image, near: int, reach: int) -> int:
    """The plainest row within reach, so that no line of text is cut in two."""
    band = picture.crop((0, near - reach, picture.width, near + reach)).convert("L")
    detail = abs(np.diff(np.asarray(band, dtype=np.int16), axis=1)).mean(axis=1)
    around = np.convolve(np.pad(detail, 4, mode="edge"), np.ones(9), mode="valid")
    distance = abs(np.arange(2 * reach) - reach) / reach
    return near - reach + int((around + distance).argmin())


def _grid(cells: Sequence[Image.Image], columns: int) -> Image.Image:
    width = max(cell.width for cell in cells)
    height = max(cell.height for cell in cells)
    gutter = max(4, width // 50)
    rows = math.ceil(len(cells) / columns)
    size = (columns * (width + gutter) - gutter, rows * (height + gutter) - gutter)
    # Grey stands apart from both light and dark cells.
    sheet = Image.new("RGB", size, "gray")
    for index, cell in enumerate(cells):
        row, column = divmod(index, columns)
        sheet.paste(cell, (column * (width + gutter), row * (height + gutter)))
    return sheet
