"""`image_search`: copies and look-alikes of the meme, or of a part of it."""

import asyncio
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from langchain_core.tools import ToolException
from PIL import Image
from pydantic import BaseModel, Field, create_model

from tooling.hits import Found
from tooling.tools import crop
from tooling.tools.context import Result, ToolContext
from tooling.tools.results import report
from tooling.vision.boxes import Box, Scale

DESCRIPTION = (
    "Find who or what the meme, or a part of it, shows. Returns copies of the "
    "picture and look-alikes, best first, with their titles and background."
)
MEME = "meme"
NO_MATCH = "No match: no copy of this picture was found, and nobody in it was recognised."
_CROP_ID = re.compile(r"crop-(\d{1,6})-(\d{1,6})-(\d{1,6})-(\d{1,6})")


@cache
def arguments(scale: Scale | None, panels: int = 0) -> type[BaseModel]:
    """Return the tool's arguments. A part can be named only in the ways that `crop` offers."""
    fields: dict[str, Any] = {"image": (str, Field(MEME, json_schema_extra={"enum": [MEME]}))}
    if scale or panels > 1:
        # The pattern is for a grammar. Other values reach the tool, whose error is more helpful.
        pattern: dict[str, Any] = {"pattern": f"^({MEME}|crop(-[0-9]{{1,6}}){{4}})$"}
        named = '"meme", or the id that crop returned.'
        fields["image"] = (str, Field(MEME, description=named, json_schema_extra=pattern))
        fields |= crop.region_fields(scale, panels)
    return create_model("ImageSearch", **fields)


async def run(
    context: ToolContext, image: str = MEME, box: Sequence[float] = (), panel: int = 0
) -> Result:
    if box or panel:
        image = await asyncio.to_thread(lambda: crop.name_of(crop.region(context, box, panel)))
    name = image.strip().casefold() or MEME

    async def search() -> Result:
        picture = await asyncio.to_thread(_picture_called, context, name)
        found = await _find(context, name, picture, web=context.sources.has_web_pictures)
        text, artifact = await report(
            context, found, NO_MATCH, words=lambda: context.caption, show=True, query=picture
        )
        return text, artifact | {"searched": name}

    text, artifact = await context.once(("image_search", name), search)
    if artifact["notes"]:
        context.forget(("image_search", name))
    return text, artifact


async def run_first(context: ToolContext, image: str = MEME) -> Result:
    """Search the library alone for the whole meme, and report only what can be relied on."""

    async def search() -> Result:
        picture = await asyncio.to_thread(context.load)
        found = await _find(context, MEME, picture, web=False)
        text, artifact = await report(
            context,
            found,
            NO_MATCH,
            words=lambda: context.caption,
            # A copy needs no comparing, so its picture would only cost tokens.
            show=any(hit.confident for hit in found.hits),
            query=picture,
            list_weak_leads=False,
        )
        return text, artifact | {"web_left_out": context.sources.has_web_pictures}

    return await context.once("first search", search)


def corner_of(name: str) -> tuple[int, int]:
    """Return where the picture of that name begins in the meme."""
    edges = _CROP_ID.fullmatch(name)
    return (int(edges[1]), int(edges[2])) if edges else (0, 0)


async def _find(context: ToolContext, name: str, picture: Image.Image, *, web: bool) -> Found:
    key = "picture", name, web
    found = await context.once(
        key, lambda: context.sources.search_picture(picture, similar=True, web=web)
    )
    if found.notes:  # A provider that failed deserves another try later.
        context.forget(key)
    return found


def _picture_called(context: ToolContext, name: str) -> Image.Image:
    picture = context.load()
    if name == MEME:
        return picture
    if edges := _CROP_ID.fullmatch(name):
        box = Box(*map(int, edges.groups()))
        if box.left < box.right <= picture.width and box.top < box.bottom <= picture.height:
            return picture.crop(box)
    raise ToolException(f'There is no such picture. Give "{MEME}" or an id from crop.')
