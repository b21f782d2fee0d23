"""`crop`: one region, enlarged. Its id spells out its pixels, so no rollout holds any state."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import cache, partial
from typing import Any

from langchain_core.tools import ToolException
from PIL import Image
from pydantic import AliasChoices, BaseModel, Field, create_model

from tooling.tools.context import Result, ToolContext
from tooling.vision.boxes import Box, BoxError, Scale, to_pixels
from tooling.vision.pictures import data_uri, enlarge, fit

DESCRIPTION = "Cut out one region of the meme to see it enlarged."

CROP_SECONDS = 30
"""Long enough for a group to share a crop. All of a data set's would fill the memory."""
_CROP_PIXELS = (512 * 512, 768 * 768)
"""A crop is enlarged to the first, as Qwen's own zoom tool does, and reduced to the second."""
Locate = Callable[[str], Awaitable[list[float]]]
"""Asks the model for the box around a described region."""


BOX_NAMES = AliasChoices("box", "bbox_2d", "bbox")
"""The model is told the first, but Qwen3-VL was trained on a crop tool that takes `bbox_2d`."""
_PANEL = "A panel's number, counted from 1 in reading order."


def region_fields(scale: Scale | None, panels: int) -> dict[str, Any]:
    """Return the arguments that may name a region: a panel, and a box if the model can point."""
    if scale is None:
        return {"panel": (int, Field(0, le=panels or None, description=_PANEL))}
    unit = "each from 0 to 1000" if scale == "thousandths" else "in pixels"
    corners = f"[x1, y1, x2, y2], {unit}. Wins over panel."
    return {
        "box": (list[float], Field([], description=corners, validation_alias=BOX_NAMES)),
        "panel": (int, Field(0, description=_PANEL)),
    }


@cache
def crop_arguments(scale: Scale | None, panels: int = 0) -> type[BaseModel]:
    if scale is None:
        return create_model("Crop", panel=(int, Field(ge=1, le=panels or None, description=_PANEL)))
    what = Field("", description="What to cut out. Ignored if you give a box or a panel.")
    return create_model("Crop", description=(str, what), **region_fields(scale, panels))


async def run(
    context: ToolContext,
    locate: Locate | None = None,
    description: str = "",
    box: Sequence[float] = (),
    panel: int = 0,
) -> Result:
    if not box and not panel and description.strip() and locate:
        box = await locate(description)
    cut = partial(asyncio.to_thread, _crop, context, list(box), panel)
    return await context.once(("crop", *box, panel), cut, seconds=CROP_SECONDS)


def region(context: ToolContext, box: Sequence[float], panel: int) -> Box:
    """Return the pixels that a model's box, or else its panel number, stands for."""
    return _box(context, context.load(), list(box)) if box else _panel(context, panel)


def name_of(box: Box) -> str:
    return "crop-" + "-".join(map(str, box))


def _crop(context: ToolContext, numbers: list[float], panel: int) -> Result:
    picture, box = context.load(), region(context, numbers, panel)
    name = name_of(box)
    cut = picture.crop(box)
    if (factor := min((_CROP_PIXELS[0] / box.area) ** 0.5, 8)) > 1:
        cut = enlarge(cut, factor)
    shown = {"label": name, "url": data_uri(cut, max_pixels=_CROP_PIXELS[1])}
    sides = zip(box, picture.size * 2, strict=True)
    shares = [round(edge / side, 4) for edge, side in sides]
    return f"Cut out as {name}.", {"pictures": [shown], "crop": name, "box": shares}


def _box(context: ToolContext, picture: Image.Image, numbers: list[float]) -> Box:
    try:
        if context.scale != "pixels":
            return to_pixels(numbers, picture.size, "thousandths")
        # These are pixels of what Qwen2.5-VL saw: our copy, resized to multiples of 28.
        width, height = (max(28, round(side / 28) * 28) for side in fit(picture).size)
        return to_pixels(numbers, picture.size, "pixels", seen=(width, height))
    except BoxError as error:
        raise ToolException(str(error)) from error


def _panel(context: ToolContext, number: int) -> Box:
    if not number:
        raise ToolException("Give a description, a box or a panel number.")
    if not 1 <= number <= len(context.panels):
        count = len(context.panels)
        raise ToolException(
            f"There are panels 1 to {count}." if count else "The meme has no separate panels."
        )
    return context.panels[number - 1]
