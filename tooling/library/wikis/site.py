"""A category, a page or the whole of a wiki, read through its API."""

from collections.abc import AsyncIterator, Iterator
from itertools import islice
from threading import BoundedSemaphore

from tooling.library.entries import SourceEntry, SourceProblem
from tooling.library.wikis.pages import MOST_PICTURES, page_entries
from tooling.web.providers.mediawiki import WIKITEXT, article_of
from tooling.web.wiki.client import ApiError, Json, Site, Wiki
from tracebuilder.runtime.concurrency import run_sync
from tracebuilder.runtime.errors import SearchError

SUBCATEGORY_DEPTH = 2
_TITLES_AT_ONCE = 50
_ARTICLE, _CATEGORY = 0, 14
_WIDTH = 500


def read_site(wiki: Wiki) -> Iterator[SourceEntry | SourceProblem]:
    slots = BoundedSemaphore(2)

    def download(url: str) -> bytes:
        with slots:
            return run_sync(wiki.download(url))

    try:
        site = run_sync(wiki.site())
        titles, categories = run_sync(_titles(wiki, site))
        if not titles:
            yield SourceProblem(f"{wiki.url} holds no articles. Check the address in a browser.")
        for batch in _batches(titles):
            for page, text, pictures in run_sync(_read(wiki, batch, categories)):
                yield from page_entries(
                    site.api,
                    page["title"],
                    text,
                    url=page.get("fullurl", ""),
                    aliases=[one["title"] for one in page.get("redirects", ())],
                    site=site.name,
                    licence=site.licence,
                    pictures=pictures,
                    download=download,
                )
    except ApiError as error:
        yield SourceProblem(
            f"{wiki.host} cannot be copied: {error}. Search it with --web instead, or add its "
            "XML export."
        )
    except (SearchError, KeyError, TypeError, AttributeError) as error:
        cause = str(error).rstrip(".") if isinstance(error, SearchError) else "its reply is odd"
        yield SourceProblem(f"Reading {wiki.host} stopped: {cause}. The same command resumes.")


def _batches(titles: list[str]) -> Iterator[str]:
    """Yield the titles in groups joined by `|`, one group for each request.

    Long titles make smaller groups, since fifty in Chinese give an address that servers refuse.
    """
    size = _TITLES_AT_ONCE if all(len(t.encode()) <= 50 for t in titles) else 10
    rest = iter(titles)
    while batch := list(islice(rest, size)):
        yield "|".join(batch)


async def _titles(wiki: Wiki, site: Site) -> tuple[list[str], str]:
    """Return the titles of the articles to read, and the wiki's word for "Category".

    That word is known only if the user's address names a category. Otherwise it is the English one.
    """
    if site.title in ("", site.main_page):
        if wiki.host.endswith("wikipedia.org"):
            raise ApiError("it is too large to read whole, so give one of its categories")
        listing = wiki.replies(list="allpages", aplimit=500, apfilterredir="nonredirects")
        return [page["title"] async for reply in listing for page in reply["allpages"]], "Category"
    prefix = site.title.partition(":")[0]
    pages = await wiki.pages(titles=site.title, redirects=1)
    if not any(page.get("ns") == _CATEGORY for page in pages) and prefix != "Category":
        return [page["title"] for page in pages if not page.get("missing")], "Category"
    titles: dict[str, None] = {}
    level, seen = [site.title], {site.title}
    for _ in range(SUBCATEGORY_DEPTH + 1):
        members = [member for category in level async for member in _members(wiki, category)]
        titles |= dict.fromkeys(one["title"] for one in members if one["ns"] == _ARTICLE)
        level = sorted({one["title"] for one in members if one["ns"] == _CATEGORY} - seen)
        seen.update(level)
    return list(titles), prefix


async def _members(wiki: Wiki, category: str) -> AsyncIterator[Json]:
    async for reply in wiki.replies(list="categorymembers", cmtitle=category, cmlimit=500):
        for member in reply["categorymembers"]:
            yield member


async def _read(wiki: Wiki, titles: str, categories: str) -> list[tuple[Json, str, dict[str, str]]]:
    """Each page, with its text and its pictures."""
    pages = await wiki.pages(
        titles=titles,
        redirects=1,
        prop="revisions|pageimages|info|redirects",
        **WIKITEXT,
        inprop="url",
        rdlimit="max",
        pilicense="any",
        pithumbsize=_WIDTH,
    )
    articles = [(page, article_of(page, categories)) for page in pages if page.get("revisions")]
    files = {
        page["title"]: [
            *dict.fromkeys(map(_file, filter(None, [page.get("pageimage"), *article.pictures])))
        ][:MOST_PICTURES]
        for page, article in articles
    }
    known = await _pictures(wiki, [name for names in files.values() for name in names])
    read = []
    for page, article in articles:
        pictures = dict(known[name] for name in files[page["title"]] if name in known)
        if not pictures and "thumbnail" in page:
            pictures = {page["thumbnail"]["source"]: ""}
        read.append((page, article.text, pictures))
    return read


def _file(name: str) -> str:
    name = name.replace("_", " ")
    return name[:1].upper() + name[1:]


async def _pictures(wiki: Wiki, names: list[str]) -> dict[str, tuple[str, str]]:
    """Return the address and licence of each picture file, by its name.

    If the wiki refuses to say, the rest are left out, and their pages keep only their main picture.
    """
    found = {}
    for titles in _batches([f"File:{name}" for name in dict.fromkeys(names)]):
        asked = {"prop": "imageinfo", "iiprop": "url|extmetadata", "iiurlwidth": _WIDTH}
        try:
            pages = await wiki.pages(titles=titles, iiextmetadatafilter="LicenseShortName", **asked)
        except ApiError:
            break
        for page in pages:
            about = (page.get("imageinfo") or [{}])[0]
            licence = (about.get("extmetadata") or {}).get("LicenseShortName", {}).get("value", "")
            if url := about.get("thumburl") or about.get("url"):
                found[page["title"].partition(":")[2]] = url, str(licence)
    return found
