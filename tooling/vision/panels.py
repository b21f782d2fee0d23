"""Finding the panels of a picture by cutting it, again and again, along straight edges."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image

from tooling.vision.boxes import Box
from tooling.vision.pictures import reduce, shrink

Pixels = NDArray[np.int16]

WHOLE = "whole picture"

_WORKING_SIDE = 640
_NOISE = 14
"""How far JPEG moves a pixel of a plain area."""
_SEAM = 0.6
"""The share of a line that must be an edge, where two pictures touch."""
_GUTTER = 0.3
"""The share of a line that must be an edge beside a plain line, which is evidence in itself."""
_MAX_DEPTH = 12


class Layout(NamedTuple):
    panels: list[Box]
    """The panels, in reading order."""
    groups: list[Box]
    """Runs of neighbouring panels, since one template often has several."""


def find_panels(picture: Image.Image) -> list[Box]:
    """The panels in reading order, without gutters, borders, caption bars or margins.

    Empty when the picture is one panel. One box when a single panel sits in a wider frame.
    """
    return find_layout(picture).panels


def find_layout(picture: Image.Image) -> Layout:
    small = shrink(reduce(picture)[0].convert("RGB"), _WORKING_SIDE)
    whole = Box(0, 0, *small.size)
    panels, groups = _layout_of(small.tobytes(), whole)
    if len(panels) == 1 and panels[0].area > 0.9 * whole.area:
        return Layout([], [])
    across, down = picture.width / small.width, picture.height / small.height

    def full_size(box: Box) -> Box:
        return Box(*(round(edge * by) for edge, by in zip(box, (across, down) * 2, strict=True)))

    return Layout(list(map(full_size, _reading_order(panels))), list(map(full_size, groups)))


@lru_cache(8)
def _layout_of(rgb: bytes, whole: Box) -> Layout:
    """Return the layout of a small picture. The prompt and every tool ask for it."""
    pixels = np.frombuffer(rgb, np.uint8).reshape(whole.height, whole.width, 3)
    return _divide(pixels.astype(np.int16), whole, 0)


def name_region(box: Box, size: tuple[int, int], panels: list[Box]) -> str:
    """Return a name for the part of a picture that a box covers.

    It is `whole picture`, `panel 2`, `panels 1, 2` or, failing those, a place such as `top left`.
    """
    width, height = size
    covered = [n for n, panel in enumerate(panels, 1) if box.shared(panel) > 0.5 * panel.area]
    if box.area > 0.8 * width * height:
        return WHOLE
    numbers = covered or [
        n for n, panel in enumerate(panels, 1) if box.shared(panel) > 0.5 * box.area
    ]
    if numbers:
        noun = "panels" if len(numbers) > 1 else "panel"
        return f"{noun} {', '.join(map(str, numbers))}"
    row = ("top", "", "bottom")[min(2, 3 * (box.top + box.bottom) // (2 * height))]
    column = ("left", "", "right")[min(2, 3 * (box.left + box.right) // (2 * width))]
    return f"{row} {column}".strip() or "middle"


def trim_margins(picture: Image.Image) -> Image.Image:
    """The picture without plain bands along its sides."""
    pixels = np.asarray(picture.convert("RGB"), dtype=np.int16)
    box = Box(0, 0, *picture.size)
    # Taking off one frame can uncover another.
    while (inner := _trim(pixels, box)).area and inner != box:
        box = inner
    return picture.crop(box)


def _divide(pixels: Pixels, outer: Box, depth: int) -> Layout:
    box = _trim(pixels, outer)
    short, long = sorted(pixels.shape[:2])
    if min(box.width, box.height) < max(24, 0.1 * short) or box.area < 0.02 * short * long:
        return Layout([], [])
    if box.height < 0.15 * pixels.shape[0] and _is_caption(_view(pixels, box), outer.width):
        return Layout([], [])
    halves = _cut(pixels, box) if depth < _MAX_DEPTH else None
    if halves is None:
        # Without a cut, plain surroundings may be the picture's own background.
        framed = box if _has_straight_side(pixels, box) else outer
        return Layout([] if _is_caption(_view(pixels, box), outer.width) else [framed], [])
    first, second = (_divide(pixels, half, depth + 1) for half in halves)
    panels, groups = first.panels + second.panels, first.groups + second.groups
    if first.panels and second.panels:
        lefts, tops, rights, bottoms = zip(*panels, strict=True)
        groups = [Box(min(lefts), min(tops), max(rights), max(bottoms)), *groups]
    return Layout(panels, groups)


def _view(pixels: Pixels, box: Box) -> Pixels:
    return pixels[box.top : box.bottom, box.left : box.right]


def _plain_rows(pixels: Pixels) -> NDArray[np.bool_]:
    # Sorting short integers is several times as fast as `np.median`.
    ordered, count = np.sort(pixels[:, ::4], axis=1), (pixels.shape[1] + 3) // 4
    shade = (ordered[:, [(count - 1) // 2]] + ordered[:, [count // 2]]) // 2
    return np.asarray((_distance(pixels, shade) > _NOISE).mean(axis=1) < 0.02)


def _distance(a: Pixels, b: Pixels) -> Pixels:
    apart = abs(a - b)
    return np.asarray(np.maximum(np.maximum(apart[..., 0], apart[..., 1]), apart[..., 2]))


def _trim(pixels: Pixels, box: Box) -> Box:
    rows = np.flatnonzero(~_plain_rows(_view(pixels, box)))
    if not rows.size:
        return Box(0, 0, 0, 0)
    box = box._replace(top=box.top + int(rows[0]), bottom=box.top + int(rows[-1]) + 1)
    columns = np.flatnonzero(~_plain_rows(_view(pixels, box).swapaxes(0, 1)))
    if not columns.size:
        return Box(0, 0, 0, 0)
    return box._replace(left=box.left + int(columns[0]), right=box.left + int(columns[-1]) + 1)


def _edge_shares(pixels: Pixels) -> NDArray[np.float64]:
    """For each row, the share of its length along which the picture changes abruptly."""
    padded = np.pad(pixels, ((3, 3), (0, 0), (0, 0)), mode="edge")
    step = _distance(padded[2:], padded[:-2])
    # Texture changes everywhere. An edge changes more than what lies on its calmer side.
    edge = (step[2:-2] > 10) & (step[2:-2] > 2 * np.minimum(step[:-4], step[4:]))
    # The tops of letters line up too, but only in short strokes.
    run = min(16, edge.shape[1])
    counts = np.pad(edge, ((0, 0), (1, 0))).cumsum(axis=1, dtype=np.int16)
    return np.asarray((counts[:, run:] - counts[:, :-run] >= run - 2).mean(axis=1))


def _best_row(pixels: Pixels) -> tuple[float, int]:
    """The row that is most like a panel's edge, and its strength: 1 or more is enough to cut."""
    plain = np.pad(_plain_rows(pixels), 2)
    beside_plain = sliding_window_view(plain, 5).any(axis=1)
    strength = _edge_shares(pixels) / np.where(beside_plain, _GUTTER, _SEAM)
    strength[:4] = strength[-4:] = 0
    row = int(strength.argmax())
    return float(strength[row]), row


def _cut(pixels: Pixels, box: Box) -> tuple[Box, Box] | None:
    view = _view(pixels, box)
    (across, row), (down, column) = _best_row(view), _best_row(view.swapaxes(0, 1))
    # The stroke of a large letter is a straight edge too, but a short one.
    shortest = 0.2 * min(pixels.shape[:2])
    if box.width <= shortest:
        across = 0
    if box.height <= shortest:
        down = 0
    if max(across, down) < 1:
        return None
    # The lines at the cut are a blend of both sides, and belong to neither.
    if across >= down:
        return box._replace(bottom=box.top + row - 1), box._replace(top=box.top + row + 2)
    return box._replace(right=box.left + column - 1), box._replace(left=box.left + column + 2)


def _has_straight_side(pixels: Pixels, box: Box) -> bool:
    around = Box(max(0, box.left - 4), max(0, box.top - 4), box.right + 4, box.bottom + 4)
    view = _view(pixels, around)
    shares = (_edge_shares(view), _edge_shares(view.swapaxes(0, 1)))
    return any(max(share[:8].max(), share[-8:].max()) >= _SEAM for share in shares)


def _is_caption(pixels: Pixels, room: int) -> bool:
    """Whether this is only lines of text, or icons, on a plain ground `room` pixels wide."""
    ground = np.median(pixels[::4, ::4], axis=(0, 1)).astype(np.int16)
    height, width = pixels.shape[:2]
    if width > 6 * height:
        return True
    if (_distance(pixels, ground) <= _NOISE).mean() < 0.4:
        return False
    gaps = np.flatnonzero(np.pad(_plain_rows(pixels), 1, constant_values=True))
    return bool(width > 4 * height or np.diff(gaps).max() < 0.2 * room)


def _reading_order(panels: list[Box]) -> list[Box]:
    rows: list[list[Box]] = []
    for panel in sorted(panels, key=lambda box: box.top):
        if rows and panel.top < min(box.top + box.height / 2 for box in rows[-1]):
            rows[-1].append(panel)
        else:
            rows.append([panel])
    return [panel for row in rows for panel in sorted(row)]
