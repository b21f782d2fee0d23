"""The agent's three tools, over one meme."""

import asyncio
import re
import textwrap
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from contextvars import Context
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any, cast

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool
from PIL import Image
from pydantic import BaseModel, Field, create_model

from tooling.boxes import Box, BoxError, Scale, to_pixels
from tooling.hits import LIBRARY, Hit
from tooling.images import data_uri, enlarge, fit
from tooling.panels import WHOLE, find_panels
from tooling.search import LIMIT, Sources
from tooling.sheets import labelled_sheet
from tooling.web import Found

MEME = "meme"
NO_MATCH = "No match: no copy of this picture was found, and nothing close."
LEAD = "A look-alike is only a lead. It may be someone or something else."
DOUBT = "None of the look-alikes stands out from the others."
STANDS_OUT = 0.8
"""The score from which a library's look-alike is clearly ahead."""
DESCRIPTIONS = {
    "text_search": "Search for passages, or on request pictures, about a name, phrase, event or "
    "meme format.",
    "image_search": "Find who or what the meme, or one of its crops, shows. Returns copies of the "
    "picture and look-alikes, best first, with their titles and background.",
    "crop": "Cut out one region of the meme to see it enlarged. Returns an id for image_search.",
}

_CROP_ID = re.compile(r"crop-(\d{1,6})-(\d{1,6})-(\d{1,6})-(\d{1,6})")
_KINDS = {"copy": "copy", "similar": "look-alike", None: ""}
_HIT_CHARACTERS = 600
_PAGE_CHARACTERS = 4000
_CROP_SECONDS = 30
"""Long enough for a group to share a crop. All of a data set's would fill the memory."""
_CROP_PIXELS = (512 * 512, 768 * 768)
"""A crop is enlarged to the first, as Qwen's own zoom tool does, and reduced to the second."""

Result = tuple[str, dict[str, Any]]
Locate = Callable[[str], Awaitable[list[float]]]
"""Asks the model for the box around a described region."""


class TextSearch(BaseModel):
    query: str = Field(min_length=1, description="A few keywords, or an exact phrase.")
    pictures: bool = Field(False, description="True to get pictures of the subject.")


class SearchOrRead(TextSearch):
    query: str = Field("", description=TextSearch.model_fields["query"].description)
    id: str = Field("", description="In place of a query: a result's id, to read it in full.")


class ImageSearch(BaseModel):
    # For a grammar. Other values still reach the tool, whose error is more helpful.
    image: str = Field(
        MEME,
        description='"meme", or the id that crop returned.',
        json_schema_extra={"pattern": f"^({MEME}|crop(-[0-9]{{1,6}}){{4}})$"},
    )


@cache
def crop_arguments(scale: Scale | None, panels: int = 0) -> type[BaseModel]:
    panel = "A panel's number, counted from 1 in reading order."
    if scale is None:
        return create_model("Crop", panel=(int, Field(ge=1, le=panels or None, description=panel)))
    unit = "each from 0 to 1000" if scale == "thousandths" else "in pixels"
    return create_model(
        "Crop",
        description=(
            str,
            Field("", description="What to cut out. Ignored if you give a box or a panel."),
        ),
        box=(list[float], Field([], description=f"[x1, y1, x2, y2], {unit}. Wins over panel.")),
        panel=(int, Field(0, description=panel)),
    )


def definitions() -> list[dict[str, Any]]:
    """All three tools as OpenAI defines tools, for an agent that runs them itself.

    Its own functions take these arguments, so none may be added: `text_search` has no `id` here.
    """
    forms: list[type[BaseModel]] = [TextSearch, ImageSearch, crop_arguments("thousandths")]
    tools = dict(zip(DESCRIPTIONS, map(convert_to_openai_tool, forms), strict=True))
    for name, tool in tools.items():
        tool["function"] |= {"name": name, "description": DESCRIPTIONS[name]}
    return list(tools.values())


class _Tool(StructuredTool):
    """Answers a tool call without LangChain's callbacks, which cost more than most searches."""

    @property
    def tool_call_schema(self) -> Any:
        """LangChain's copy of the schema would lose its hints for a grammar."""
        return self.args_schema

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **more: Any) -> Any:
        if config or not isinstance(input, dict) or input.get("type") != "tool_call":
            return await super().ainvoke(input, config, **more)
        assert self.coroutine
        arguments = cast(type[BaseModel], self.args_schema).model_validate(input["args"])
        text, artifact = await self.coroutine(**dict(arguments))
        return ToolMessage(text, artifact=artifact, tool_call_id=input["id"])


@dataclass
class Workbench:
    """One meme with its searches. The rollouts of a meme share it, and so share their results.

    A crop's id spells out its pixels, so no rollout holds any state.
    """

    load: Callable[[], Image.Image]
    sources: Sources
    scale: Scale | None = "thousandths"
    show_hits: bool = True
    """Whether a search's result comes with a sheet of the pictures that it found."""
    withhold: Callable[[Hit], Awaitable[bool]] | None = None
    seen: dict[str, Hit] = field(default_factory=dict)
    """The web's hits so far, which can be read in full by their ids."""
    _searches: dict[Hashable, "asyncio.Future[Result]"] = field(default_factory=dict)

    @cached_property
    def panels(self) -> list[Box]:
        return find_panels(self.load())

    def tools(self, locate: Locate | None = None) -> list[BaseTool]:
        """Only the tools that have something behind them."""

        async def crop(description: str = "", box: Any = (), panel: int = 0) -> Result:
            if not box and not panel and description.strip() and locate:
                box = await locate(description)
            return await self.crop(box, panel)

        panels = 0 if self.scale else len(self.panels)
        offered: list[tuple[Callable[..., Awaitable[Result]], type[BaseModel], Any]] = [
            (self.text_search, SearchOrRead, self.sources.has_words),
            (self.image_search, ImageSearch, self.sources.has_pictures),
            (crop, crop_arguments(self.scale, panels), self.scale or panels > 1),
        ]
        return [
            _Tool(
                name=function.__name__,
                description=DESCRIPTIONS[function.__name__],
                args_schema=arguments,
                coroutine=function,
                response_format="content_and_artifact",
            )
            for function, arguments, available in offered
            if available
        ]

    async def text_search(self, query: str = "", pictures: bool = False, id: str = "") -> Result:
        async def search() -> Result:
            found = await self.sources.search_words(query, pictures=pictures)
            return await self.report(found, "No results.", show=pictures)

        if id.strip() and (read := await self._read(id.strip())):
            return read
        if not query.strip():
            unknown = "No result has that id. " if id.strip() else ""
            raise ToolException(f"{unknown}Give a query, or an id from a result.")
        return await self._once((query, pictures), search)

    async def _read(self, name: str) -> Result | None:
        """A hit in full. A long one has further pages, which are `id#2` and so on."""
        bare = name.removeprefix("[").removesuffix("]")
        paged = re.fullmatch(r"(.+)#([1-9]\d{0,5})", bare)
        for id, page in [(name, 1), (bare, 1), *([(paged[1], int(paged[2]))] if paged else [])]:
            hit = await self.sources.in_full(id) or self.seen.get(id)
            if hit and not await self._withheld(hit):
                pages = textwrap.wrap(hit.text, _PAGE_CHARACTERS) or [""]
                if page > len(pages):
                    raise ToolException(f"Its last page is {len(pages)}.")
                hit = hit.model_copy(update={"text": pages[page - 1], "match": None})
                more = f"\n\nIt goes on under the id {id}#{page + 1}" * (page < len(pages))
                return _describe(hit, _PAGE_CHARACTERS) + more, {"hits": [hit.model_dump()]}
        return None

    async def image_search(self, image: str = MEME) -> Result:
        async def search() -> Result:
            picture = await asyncio.to_thread(self._picture_called, image.strip())
            found = await self.sources.search_picture(picture, similar=True)
            return await self.report(found, NO_MATCH, show=True, query=picture)

        return await self._once(image, search)

    async def crop(self, box: list[float] | None = None, panel: int = 0) -> Result:
        key = ("crop", str(box), panel)
        # Neither the timer nor its context may keep a finished meme's picture in memory.
        loop = asyncio.get_running_loop()
        loop.call_later(_CROP_SECONDS, _forget, weakref.ref(self), key, context=Context())
        return await self._once(key, partial(asyncio.to_thread, self._crop, box or [], panel))

    def _crop(self, numbers: list[float], panel: int) -> Result:
        picture = self.load()
        box = self._box(picture, numbers) if numbers else self._panel(panel)
        name = "crop-" + "-".join(map(str, box))
        cut = picture.crop(box)
        if (factor := min((_CROP_PIXELS[0] / box.area) ** 0.5, 8)) > 1:
            cut = enlarge(cut, factor)
        shown = {"label": name, "url": data_uri(cut, max_pixels=_CROP_PIXELS[1])}
        sides = zip(box, picture.size * 2, strict=True)
        shares = [round(edge / side, 4) for edge, side in sides]
        return f"Cut out as {name}.", {"pictures": [shown], "crop": name, "box": shares}

    def _box(self, picture: Image.Image, numbers: list[float]) -> Box:
        try:
            if self.scale != "pixels":
                return to_pixels(numbers, picture.size, "thousandths")
            # These are pixels of what Qwen2.5-VL saw: our copy, resized to multiples of 28.
            width, height = (max(28, round(side / 28) * 28) for side in fit(picture).size)
            return to_pixels(numbers, picture.size, "pixels", seen=(width, height))
        except BoxError as error:
            raise ToolException(str(error)) from error

    def _panel(self, number: int) -> Box:
        if not number:
            raise ToolException("Give a description, a box or a panel number.")
        if not 1 <= number <= len(self.panels):
            count = len(self.panels)
            raise ToolException(
                f"There are panels 1 to {count}." if count else "The meme has no separate panels."
            )
        return self.panels[number - 1]

    def _picture_called(self, name: str) -> Image.Image:
        picture = self.load()
        if name.casefold() in (MEME, ""):
            return picture
        if edges := _CROP_ID.fullmatch(name):
            box = Box(*map(int, edges.groups()))
            if box.left < box.right <= picture.width and box.top < box.bottom <= picture.height:
                return picture.crop(box)
        raise ToolException(f'There is no such picture. Give "{MEME}" or an id from crop.')

    async def _once(
        self, key: Hashable, search: Callable[[], Coroutine[Any, Any, Result]]
    ) -> Result:
        if key not in self._searches:
            # The rollout's context leads back here, and that cycle would hold the picture.
            self._searches[key] = asyncio.create_task(search(), context=Context())
        # Shielded, because other rollouts may be waiting for the same search.
        text, artifact = await asyncio.shield(self._searches[key])
        if artifact.get("notes"):  # A provider that failed deserves another try later.
            self._searches.pop(key, None)
        return text, artifact

    async def report(
        self,
        found: Found,
        nothing: str,
        *,
        show: bool = False,
        query: Image.Image | None = None,
        limit: int = LIMIT,
    ) -> Result:
        """The text never repeats the query, or a model could quote its own words as evidence."""
        hits = [hit for hit in found.hits if not await self._withheld(hit)][:limit]
        self.seen |= {hit.id: hit for hit in hits if hit.origin != LIBRARY}
        leads = [hit.id for hit in hits if hit.match == "similar"]
        parts = [_describe(hit, _HIT_CHARACTERS, await self._goes_on(hit)) for hit in hits]
        if leads:
            unclear = all(h.match == "similar" and h.score < STANDS_OUT for h in hits)
            parts.append(f"{DOUBT} {LEAD}" if unclear and len(hits) > 1 else LEAD)
        failed = not hits and any("failed" in note for note in found.notes)
        if not hits and not failed:
            parts = [nothing]
        return "\n\n".join([*parts, *found.notes]), {
            "hits": [hit.model_dump() for hit in hits],
            "leads": leads,
            "notes": found.notes,
            "failed": failed,
            "pictures": await self._sheet(hits, query) if show and self.show_hits else [],
        }

    async def _withheld(self, hit: Hit) -> bool:
        return bool(self.withhold and await self.withhold(hit))

    async def _goes_on(self, hit: Hit) -> bool:
        whole = await self.sources.in_full(hit.id) if hit.origin == LIBRARY else None
        return bool(whole and whole.text.split() != hit.text.split())

    async def _sheet(self, hits: list[Hit], query: Image.Image | None) -> list[dict[str, str]]:
        """One picture for them all, with the parts of the query that they matched."""
        pictures = await asyncio.gather(*map(self.sources.picture_of, hits))
        shown = [(hit, picture) for hit, picture in zip(hits, pictures, strict=True) if picture]
        if not shown:
            return []
        cells: dict[str, Image.Image] = {}
        if query:
            for hit, _ in shown:
                cells.setdefault(f"Query: {hit.region or WHOLE}", query.crop(hit.box))
        labels = []
        for number, (hit, picture) in enumerate(shown, 1):
            cells[f"{number} {_KINDS[hit.match]}"] = picture
            labels.append(f"{number} is [{hit.id}]")
        url = await asyncio.to_thread(lambda: data_uri(labelled_sheet(cells)))
        return [{"label": ", ".join(labels), "url": url}]


def _forget(bench: "weakref.ref[Workbench]", key: Hashable) -> None:
    if alive := bench():
        alive._searches.pop(key, None)


def _describe(hit: Hit, most: int, goes_on: bool = False) -> str:
    """Two lines, whatever the hit's text holds, so that it cannot pose as a second hit."""
    matched = f"; {_KINDS[hit.match]}, matches {hit.region or WHOLE}" if hit.match else ""
    heading = " ".join(f"[{hit.id}] {hit.title[:200]} ({hit.origin}{matched})".split())
    text = " ".join(hit.text.split())
    return f"{heading}\n{text[:most]}{'…' * (goes_on or len(text) > most)}".strip()
