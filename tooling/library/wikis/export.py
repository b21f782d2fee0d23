"""Entries from MediaWiki's XML exports and dumps, which are streamed and may be of any size."""

import bz2
import gzip
import html
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from types import SimpleNamespace
from typing import IO, Any
from urllib.parse import quote, unquote
from xml.etree.ElementTree import Element, ParseError, SubElement, iterparse

from tooling.hub import require
from tooling.library.entries import SourceEntry, SourceProblem
from tooling.library.rows import source_name
from tooling.library.wikis.pages import FIRST_ADDED_NAMESPACE, Aliases, page_entries, say_left_out
from tooling.web.wiki.wikitext import from_wikitext
from tracebuilder.runtime.errors import SetupError

SUFFIXES = frozenset({".xml", ".bz2", ".gz", ".7z"})

_DAMAGE = (ParseError, EOFError, OSError, zlib.error, LookupError, ValueError)
_LINK = re.compile(r"\[\[([^\]|#]+)")
_REDIRECT = re.compile(
    r"(?i)\s*[#＃](redirect(ion|ie)?|weiterleitung|redirecci[oó]n|redirecionamento|rinvi[ao]"
    r"|doorverwijzing|omdirigering|ohjaus|uudelleenohjaus|patrz|przekieruj|tam|přesměruj|alih"
    r"|átirányítás|yönlendirme|yönlendir|đổi|перенаправление|перенапр|перенаправлення"
    r"|пренасочване|виж|преусмери|ανακατευθυνση|הפניה|تحويل|تغییر_?مسیر|अनुप्रेषित|পুনর্নির্দেশ"
    r"|เปลี่ยนทาง|重定向|重新導向|転送|リダイレクト|넘겨주기)\s*:?\s*\[\["
)
"""The start of a redirect, for exports that do not mark one. Any other `#` begins a list."""
_EXTENSIONS = range(200, 3000)
"""The numbers that MediaWiki keeps for the namespaces of extensions, such as blogs and modules."""
_NOT_ARTICLES = re.compile(
    r"(?i)portal|draft|forum|board|thread|book|module|widget|property|form|concept|user ?\w+"
)


def read_export(path: Path) -> Iterator[SourceEntry | SourceProblem]:
    if path.suffix.lower() == ".7z":
        require("wiki", "A .7z archive", "py7zr")
    return _read(path)


def _read(path: Path) -> Iterator[SourceEntry | SourceProblem]:
    """Yield an export's entries, in two passes, since a redirect may come after its page."""
    articles, left_out = 0, Counter[tuple[int, str]]()
    try:
        with _opened(path) as xml, closing(Aliases()) as aliases:
            with suppress(*_DAMAGE):  # It is reported when the pages before it have been read.
                pages = (page for _, page in _pages(xml, path) if _is_article(page))
                aliases.add((to, _text(page, "title")) for page in pages if (to := _target(page)))
            for site, page in _pages(xml, path):
                if _target(page):
                    continue
                if _is_article(page):
                    articles += 1
                    yield from _entries(path, site, page, aliases)
                else:
                    left_out[_namespace(page)] += 1
            say_left_out(path.name, left_out)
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


def _namespace(page: Element) -> tuple[int, str]:
    return int(_text(page, "ns")), _text(page, "title").partition(":")[0]


def _is_article(page: Element) -> bool:
    """Whether a page is in the main namespace, or in one that the wiki added for content."""
    number, name = _namespace(page)
    added = number >= FIRST_ADDED_NAMESPACE and number % 2 == 0 and number not in _EXTENSIONS
    is_wikitext = _text(page, "revision/model") in ("wikitext", "")
    return is_wikitext and (number == 0 or (added and not _NOT_ARTICLES.fullmatch(name)))


def _target(page: Element) -> str | None:
    """Return the title that a page redirects to, or `None` if it is not a redirect."""
    marked, text = page.find("redirect"), _wikitext(page)
    if marked is not None and marked.get("title"):
        return marked.get("title")
    if (marked is None and not _REDIRECT.match(text)) or not (link := _LINK.search(text)):
        return None
    title = " ".join(html.unescape(unquote(link[1])).replace("_", " ").split()).lstrip(":")
    return title[:1].upper() + title[1:]


def _pages(xml: IO[bytes], path: Path) -> Iterator[tuple[Element, Element]]:
    """Yield the site's description with each page, which always has its namespace's number."""
    site = Element("siteinfo")
    for element in _elements(xml, path):
        if element.tag == "siteinfo":
            site = element
        elif element.tag == "page" and (title := _text(element, "title")):
            if element.find("ns") is None:  # An old export tells it only by the title.
                prefix, colon, _ = title.partition(":")
                keys = (n.get("key") for n in site.iter("namespace") if colon and n.text == prefix)
                SubElement(element, "ns").text = next(keys, "0")
            yield site, element


def _elements(xml: IO[bytes], path: Path) -> Iterator[Element]:
    """Yield the site's description and each page, with only its newest revision."""
    xml.seek(0)
    above: list[Element] = []
    for event, element in iterparse(xml, ("start", "end")):
        if event == "start":
            element.tag = element.tag.rpartition("}")[2]
            if not above and element.tag != "mediawiki":
                raise SetupError(f"{path.name} is not a MediaWiki export. Use Special:Export.")
            above.append(element)
            continue
        above.pop()
        if element.tag == "revision":
            # The parser reads ahead, so the page may already hold later revisions in part.
            revisions = above[-1].findall("revision")
            if revisions[0] is not element:
                above[-1].remove(min(revisions[0], element, key=_age))
        elif len(above) == 1:
            above[0].remove(element)
            yield element


def _age(revision: Element) -> tuple[str, int]:
    """Return a key that sorts revisions from the oldest to the newest."""
    return _text(revision, "timestamp"), int(_text(revision, "id") or 0)


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    if path.suffix.lower() != ".7z":
        opener: Any = {".bz2": bz2.open, ".gz": gzip.open}.get(path.suffix.lower(), open)
        with opener(path, "rb") as file:
            yield file
        return
    import py7zr

    # The file has no name, so the system frees it however the process ends.
    with TemporaryFile() as file:
        writer = SimpleNamespace(write=file.write, seek=file.seek, close=file.flush)
        try:
            with py7zr.SevenZipFile(path) as archive:
                names = [name for name in archive.getnames() if name.lower().endswith(".xml")]
                archive.extract(targets=names[:1], factory=SimpleNamespace(create=lambda _: writer))
        except Exception as error:  # Its errors and its decoders' share no base class.
            raise SetupError(
                f"{path} cannot be unpacked ({error}). Check the file, and the room in "
                f"{gettempdir()}."
            ) from error
        if len(names) != 1:
            raise SetupError(f"{path} holds {len(names)} XML files. Unpack it, and add each.")
        yield file
