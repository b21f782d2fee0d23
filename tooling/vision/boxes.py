"""Rectangles on a picture, and the scales that models write them in."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tracebuilder.runtime.errors import Error

Scale = Literal["thousandths", "pixels"]
"""The unit of a box: Qwen3-VL writes 0 to 1000 on each axis, and Qwen2.5-VL the pixels it saw."""


class BoxError(Error):
    """A box that cannot be cut. The message is written for the model that gave it."""


class Box(NamedTuple):
    """A rectangle in pixels. The right and bottom edges are excluded, as Pillow takes them."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def area(self) -> int:
        return self.width * self.height

    def times(self, factor: int, size: tuple[int, int]) -> "Box":
        """Return the box in a picture of that size, of which its own picture is a reduction."""
        return Box(*(min(edge * factor, side) for edge, side in zip(self, size * 2, strict=True)))

    def shared(self, other: "Box") -> int:
        """Return the area that lies in both boxes."""
        width = min(self.right, other.right) - max(self.left, other.left)
        height = min(self.bottom, other.bottom) - max(self.top, other.top)
        return max(0, width) * max(0, height)


def to_pixels(
    numbers: Sequence[float],
    size: tuple[int, int],
    scale: Scale,
    *,
    seen: tuple[int, int] | None = None,
) -> Box:
    """Turn a model's `[x1, y1, x2, y2]` into a non-empty box inside a picture of `size`.

    Swapped corners are put in order and an overhang is trimmed. The scale is never guessed
    from the numbers: `[0, 0, 300, 200]` is valid on both. `seen` is the picture's size as the
    model saw it, where that differs.
    """
    if len(numbers) != 4 or not all(math.isfinite(number) for number in numbers):
        raise BoxError("A box is four finite numbers: [x1, y1, x2, y2].")
    width, height = size
    x_range, y_range = (1000, 1000) if scale == "thousandths" else seen or size
    left, right = sorted(round(min(max(x / x_range, 0), 1) * width) for x in numbers[0::2])
    top, bottom = sorted(round(min(max(y / y_range, 0), 1) * height) for y in numbers[1::2])
    if left == right or top == bottom:
        raise BoxError(
            f"The box {list(numbers)} covers nothing. Give [x1, y1, x2, y2] with x from 0 to "
            f"{x_range} and y from 0 to {y_range}."
        )
    return Box(left, top, right, bottom)
