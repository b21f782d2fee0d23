"""`text_search`: passages or pictures for some words, or one result in full."""

import re
import textwrap

from langchain_core.tools import ToolException
from pydantic import BaseModel, Field

from tooling.tools.context import Result, ToolContext
from tooling.tools.results import describe_hit, report

DESCRIPTION = (
    "Search for passages, or on request pictures, about a name, phrase, event or meme format."
)

_PAGE_CHARACTERS = 4000


class TextSearch(BaseModel):
    query: str = Field("", description="A few keywords, or an exact phrase.")
    pictures: bool = Field(False, description="True to get pictures of the subject.")
    id: str = Field("", description="In place of a query: a result's id, to read it in full.")


async def run(
    context: ToolContext, query: str = "", pictures: bool = False, id: str = ""
) -> Result:
    async def search() -> Result:
        found = await context.sources.search_words(
            query, pictures=pictures, language=context.language
        )
        return await report(context, found, "No results.", show=pictures)

    if id.strip() and (read := await _read(context, id.strip())):
        return read
    if not query.strip():
        unknown = "No result has that id. " if id.strip() else ""
        raise ToolException(f"{unknown}Give a query, or an id from a result.")
    text, artifact = await context.once(key := ("text_search", query, pictures), search)
    if artifact["notes"]:  # A provider that failed deserves another try later.
        context.forget(key)
    return text, artifact


async def _read(context: ToolContext, name: str) -> Result | None:
    """Return a hit in full. A long one has further pages, which are `id#2` and so on."""
    bare = name.removeprefix("[").removesuffix("]")
    paged = re.fullmatch(r"(.+)#([1-9]\d{0,5})", bare)
    for id, page in [(name, 1), (bare, 1), *([(paged[1], int(paged[2]))] if paged else [])]:
        hit = await context.sources.in_full(id) or context.seen.get(id)
        found = await context.sources.web.read(hit) if hit and context.sources.web else None
        hit = found.hits[0] if found else hit
        if hit and not await context.withholds(hit):
            pages = textwrap.wrap(hit.text, _PAGE_CHARACTERS) or [""]
            if page > len(pages):
                raise ToolException(f"Its last page is {len(pages)}.")
            hit = hit.model_copy(update={"text": pages[page - 1], "match": None})
            more = f"\n\nIt goes on under the id {id}#{page + 1}" if page < len(pages) else ""
            down = {"outage": found.outage} if found and found.outage else {}
            text = "\n\n".join([describe_hit(hit, _PAGE_CHARACTERS) + more, *down.values()])
            return text, {"hits": [hit.model_dump()], **down}
    return None
