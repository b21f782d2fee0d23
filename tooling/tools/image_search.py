"""`image_search`: copies and look-alikes of the meme, or of a crop."""

import asyncio
import re

from langchain_core.tools import ToolException
from PIL import Image
from pydantic import BaseModel, Field

from tooling.tools.context import Result, ToolContext
from tooling.vision.boxes import Box

DESCRIPTION = (
    "Find who or what the meme, or one of its crops, shows. Returns copies of the "
    "picture and look-alikes, best first, with their titles and background."
)
MEME = "meme"
NO_MATCH = "No match: no copy of this picture was found, and nothing close."
_CROP_ID = re.compile(r"crop-(\d{1,6})-(\d{1,6})-(\d{1,6})-(\d{1,6})")


class ImageSearch(BaseModel):
    # For a grammar. Other values still reach the tool, whose error is more helpful.
    image: str = Field(
        MEME,
        description='"meme", or the id that crop returned.',
        json_schema_extra={"pattern": f"^({MEME}|crop(-[0-9]{{1,6}}){{4}})$"},
    )


async def run(context: ToolContext, image: str = MEME) -> Result:
    async def search() -> Result:
        picture = await asyncio.to_thread(_picture_called, context, image.strip())
        found = await context.sources.search_picture(picture, similar=True)
        return await context.report(found, NO_MATCH, show=True, query=picture)

    return await context.once(image, search)


def corner_of(name: str) -> tuple[int, int]:
    """Where the picture of that name begins in the meme."""
    edges = _CROP_ID.fullmatch(name.strip())
    return (int(edges[1]), int(edges[2])) if edges else (0, 0)


def _picture_called(context: ToolContext, name: str) -> Image.Image:
    picture = context.load()
    if name.casefold() in (MEME, ""):
        return picture
    if edges := _CROP_ID.fullmatch(name):
        box = Box(*map(int, edges.groups()))
        if box.left < box.right <= picture.width and box.top < box.bottom <= picture.height:
            return picture.crop(box)
    raise ToolException(f'There is no such picture. Give "{MEME}" or an id from crop.')
