"""A category, a page or the whole of a wiki, read through its API."""

import re
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import islice
from threading import BoundedSemaphore
from urllib.parse import unquote

from tooling.library.entries import SourceEntry, SourceProblem
from tooling.library.wikis.pages import MOST_PICTURES, page_entries, say_left_out
from tooling.web.wiki.client import ApiError, Json, MissingPage, Site, Wiki
from tooling.web.wiki.templates import MEDIA
from tracebuilder.runtime.concurrency import run_sync
from tracebuilder.runtime.errors import SearchError

SUBCATEGORY_DEPTH = 2
_TITLES_AT_ONCE = 50
_CATEGORY = 14
_WIDTH = 500
_MOST_FAILURES = 3
_FILE_IN_ADDRESS = re.compile(rf"[/=]([^/=?&]+{MEDIA})(?![^/?&])")


def read_site(wiki: Wiki) -> Iterator[SourceEntry | SourceProblem]:
    slots = BoundedSemaphore(2)

    def download(url: str) -> bytes:
        with slots:
            return run_sync(wiki.download(url))

    try:
        site = run_sync(wiki.site())
        titles = run_sync(_titles(wiki, site))
        if not titles:
            yield SourceProblem(f"{wiki.url} holds no articles. Check the address in a browser.")
        for batch in _batches(titles):
            read, problems = run_sync(_read(wiki, batch))
            yield from problems
            for page, text, pictures in read:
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


async def _titles(wiki: Wiki, site: Site) -> list[str]:
    """Return the titles of the articles that the user's address names."""
    if site.title in ("", site.main_page):
        if wiki.host.endswith("wikipedia.org"):
            raise ApiError("it is too large to read whole, so give one of its categories")
        listing = {"list": "allpages", "aplimit": 500, "apfilterredir": "nonredirects"}
        return [
            page["title"]
            for namespace in sorted(site.namespaces)
            async for reply in wiki.replies(**listing, apnamespace=namespace)
            for page in reply["allpages"]
        ]
    prefix = site.title.partition(":")[0]
    pages = await wiki.pages(titles=site.title, redirects=1)
    if not any(page.get("ns") == _CATEGORY for page in pages) and prefix != "Category":
        return [page["title"] for page in pages if not page.get("missing")]
    found: dict[str, int] = {}
    level, seen = [site.title], {site.title}
    for _ in range(SUBCATEGORY_DEPTH + 1):
        members = [member for category in level async for member in _members(wiki, category)]
        found |= {one["title"]: one["ns"] for one in members}
        level = sorted({one["title"] for one in members if one["ns"] == _CATEGORY} - seen)
        seen.update(level)
    others = (title for title, number in found.items() if number not in site.namespaces)
    say_left_out(wiki.host, Counter((found[title], title.partition(":")[0]) for title in others))
    return [title for title, number in found.items() if number in site.namespaces]


async def _members(wiki: Wiki, category: str) -> AsyncIterator[Json]:
    async for reply in wiki.replies(list="categorymembers", cmtitle=category, cmlimit=500):
        for member in reply["categorymembers"]:
            yield member


async def _read(
    wiki: Wiki, titles: str
) -> tuple[list[tuple[Json, str, dict[str, str]]], list[SourceProblem]]:
    """Return each page with its text and pictures, and a problem for each that failed to render.

    One such page must not stop the rest on every run. Several mean that the wiki is failing.
    """
    pages = await wiki.pages(
        titles=titles,
        redirects=1,
        prop="pageimages|info|redirects",
        inprop="url",
        rdlimit="max",
        pilicense="any",
        pithumbsize=_WIDTH,
    )
    articles, problems = [], list[SourceProblem]()
    for page in (page for page in pages if "missing" not in page and "invalid" not in page):
        try:
            articles.append((page, await wiki.article(page["title"])))
        except MissingPage:  # It was deleted after it was listed.
            continue
        except SearchError as error:
            if isinstance(error, ApiError) or len(problems) == _MOST_FAILURES:
                raise
            cause = f"{page['title']} on {wiki.host} is left out: {str(error).rstrip('.')}"
            problems.append(SourceProblem(f"{cause}. The same command tries it again."))
    files = {page["title"]: _files(page, article.pictures) for page, article in articles}
    known = await _pictures(wiki, [name for names in files.values() for name in names])
    read = []
    for page, article in articles:
        pictures = dict(known[name] for name in files[page["title"]] if name in known)
        if not pictures and "thumbnail" in page:
            pictures = {page["thumbnail"]["source"]: ""}
        read.append((page, article.text, pictures))
    return read, problems


def _files(page: Json, addresses: Sequence[str]) -> list[str]:
    """Return the names of the files that a page shows, with its main picture first.

    The page's own addresses are not downloaded, since they are of any size and have no licence.
    """
    shown = (unquote(found[1]) for one in addresses if (found := _FILE_IN_ADDRESS.search(one)))
    names = (name.replace("_", " ") for name in [page.get("pageimage"), *shown] if name)
    return [*dict.fromkeys(names)][:MOST_PICTURES]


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
