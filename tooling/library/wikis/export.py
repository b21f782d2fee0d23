"""Entries from MediaWiki's XML exports and dumps, which are streamed and may be of any size."""

import bz2
import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import Element, ParseError, iterparse

from tooling.hub import require
from tooling.library.entries import SourceEntry, SourceProblem
from tooling.library.rows import source_name
from tooling.library.wikis.pages import Aliases, page_entries
from tooling.web.wiki.markup import from_wikitext
from tracebuilder.runtime.errors import SetupError

SUFFIXES = frozenset({".xml", ".bz2", ".gz", ".7z"})

_DAMAGE = (ParseError, EOFError, OSError, zlib.error, LookupError, ValueError)
_REDIRECT = re.compile(r"\s*#\w+\s*:?\s*\[\[([^\]|#]+)")


def read_export(path: Path) -> Iterator[SourceEntry | SourceProblem]:
    if path.suffix.lower() == ".7z":
        require("wiki", "A .7z archive", "py7zr")
    return _read(path)


def _read(path: Path) -> Iterator[SourceEntry | SourceProblem]:
    """Yield an export's entries, in two passes, since a redirect may come after its page."""
    articles = 0
    try:
        with _unpacked(path) as xml, closing(Aliases()) as aliases:
            with suppress(*_DAMAGE):  # It is reported when the pages before it have been read.
                pairs = (
                    (to, _text(page, "title")) for page in _pages(xml) if (to := _target(page))
                )
                aliases.add(pairs)
            site = Element("siteinfo")
            for element in _elements(xml):
                if element.tag == "siteinfo":
                    site = element
                elif _is_article(element) and not _target(element):
                    articles += 1
                    yield from _entries(path, site, element, aliases)
    except SetupError as error:
        yield SourceProblem(str(error))
    except _DAMAGE as error:
        yield SourceProblem(
            f"{path} is damaged or cut short after {articles} articles ({error}). "
            "Download it again, and add it again."
        )
    else:
        if not articles:
            yield SourceProblem(f"{path} holds no articles. Export pages of the main namespace.")


def _entries(path: Path, site: Element, page: Element, aliases: Aliases) -> Iterator[SourceEntry]:
    title, base = _text(page, "title"), _text(site, "base")
    categories = _text(site, "namespaces/namespace[@key='14']") or "Category"
    # `base` is the address of the main page.
    root = re.match(r".*?(?:/wiki/|[?&]title=)|.*/", base)
    yield from page_entries(
        # Not the file, so that a newer dump of the wiki updates its pages.
        base or source_name(path),
        title,
        from_wikitext(_wikitext(page), title, categories).text,
        url=root[0] + quote(title.replace(" ", "_"), safe="/:(),") if root else "",
        aliases=aliases.of(title),
        site=_text(site, "sitename") or path.name,
        licence="",
        revised=_text(page, "revision/timestamp"),
    )


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _wikitext(page: Element) -> str:
    return _text(page, "revision/text")


def _is_article(page: Element) -> bool:
    return page.tag == "page" and _text(page, "ns") in ("0", "") and bool(_text(page, "title"))


def _target(page: Element) -> str | None:
    """Return the title that a page redirects to, or `None` if it is not a redirect."""
    marked, written = page.find("redirect"), _REDIRECT.match(_wikitext(page))
    title = (marked is not None and marked.get("title")) or (written and written[1])
    return title.replace("_", " ").strip() if title else None


def _pages(xml: Path) -> Iterator[Element]:
    return filter(_is_article, _elements(xml))


def _elements(xml: Path) -> Iterator[Element]:
    """The site's description and each page, with only its last revision."""
    opener: Any = {".bz2": bz2.open, ".gz": gzip.open}.get(xml.suffix.lower(), open)
    with opener(xml, "rb") as file:
        above: list[Element] = []
        for event, element in iterparse(file, ("start", "end")):
            if event == "start":
                element.tag = element.tag.rpartition("}")[2]
                if not above and element.tag != "mediawiki":
                    raise SetupError(f"{xml.name} is not a MediaWiki export. Use Special:Export.")
                above.append(element)
                continue
            above.pop()
            if element.tag == "revision":
                for older in above[-1].findall("revision")[:-1]:
                    above[-1].remove(older)
            elif len(above) == 1:
                above[0].remove(element)
                yield element


@contextmanager
def _unpacked(path: Path) -> Iterator[Path]:
    if path.suffix.lower() != ".7z":
        yield path
        return
    import py7zr

    with TemporaryDirectory() as folder:
        try:
            with py7zr.SevenZipFile(path) as archive:
                names = [name for name in archive.getnames() if name.lower().endswith(".xml")]
                archive.extract(folder, names[:1])
        except Exception as error:  # Its errors and its decoders' share no base class.
            raise SetupError(
                f"{path} cannot be unpacked ({error}). Check the file, and the room in {folder}."
            ) from error
        if len(names) != 1:
            raise SetupError(f"{path} holds {len(names)} XML files. Unpack it, and add each.")
        yield Path(folder, names[0])
