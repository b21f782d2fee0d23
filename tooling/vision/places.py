"""Which panel some words belong to, whether they stand in it or next to it."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from tooling.vision.boxes import Box


class Side(IntEnum):
    ABOVE = 0
    IN = 1
    BESIDE = 2
    BELOW = 3


class Place(NamedTuple):
    """Where some words stand. Places sort in reading order."""

    panel: int
    """The panel's number, from 1, or 0 above them all. A row's caption is below its last panel."""
    side: Side


def places_of(texts: Sequence[Box], panels: Sequence[Box]) -> list[Place]:
    """Return the place of each box of text among the panels."""
    found = [_place(text, panels) for text in texts]
    for band in {place for place in found if place.side in (Side.ABOVE, Side.BELOW)}:
        members = [index for index, place in enumerate(found) if place == band]
        row = _row(panels, band.panel or 1)
        columns = [_column(texts[index], row) for index in members]
        # One line across two panels shows that the band is a caption, and not labels.
        if all(columns) and len(set(columns)) > 1:
            for index, number in zip(members, columns, strict=True):
                found[index] = Place(number, band.side)
    return found


def _place(text: Box, panels: Sequence[Box]) -> Place:
    x, y = (text.left + text.right) / 2, (text.top + text.bottom) / 2
    level = [
        (max(panel.left - x, x - panel.right, 0), number)
        for number, panel in enumerate(panels, 1)
        if panel.top <= y < panel.bottom
    ]
    if level:
        distance, number = min(level)
        return Place(number, Side.BESIDE if distance else Side.IN)
    ended = sum(panel.bottom <= y for panel in panels)
    return Place(ended, Side.BELOW if ended else Side.ABOVE)


def _row(panels: Sequence[Box], number: int) -> dict[int, Box]:
    """Return the panel with this number and the panels beside it, by their numbers."""
    return {
        n: panel
        for own in panels[number - 1 : number]
        for n, panel in enumerate(panels, 1)
        if panel.top <= (own.top + own.bottom) / 2 < panel.bottom
    }


def _column(text: Box, row: dict[int, Box]) -> int:
    """Return the number of the only panel in the row that the text is in line with, or else 0."""
    numbers = [
        number
        for number, panel in row.items()
        if min(text.right, panel.right) - max(text.left, panel.left) > 0.1 * text.width
    ]
    return numbers[0] if len(numbers) == 1 else 0
