"""Kiwix archives. libzim is under the GPL, so it is an extra and is imported only here."""

import html
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tooling.diskset import DiskSet
from tooling.hub import require
from tooling.library.entries import SourceEntry, SourceProblem
from tooling.library.rows import source_name
from tooling.library.wikis.pages import Aliases, page_entries
from tooling.web.wiki.rendered import from_html
from tracebuilder.runtime.errors import SetupError

SUFFIX = ".zim"

_LONGEST_REDIRECT = 2000
_REFRESH = re.compile(r"""(?i)<meta\b(?=[^>]*refresh)[^>]*?\burl='?([^">#]*?)'?["#]""")


def read_zim(path: Path) -> Iterator[SourceEntry | SourceProblem]:
    require("wiki", "A ZIM archive", "libzim")
    from libzim.reader import Archive

    try:
        return _read(path, Archive(path))
    except RuntimeError as error:
        raise SetupError(
            f"{path} is not a whole ZIM archive ({error}). Download it again."
        ) from None


def _read(path: Path, archive: Any) -> Iterator[SourceEntry | SourceProblem]:
    def about(name: str) -> str:
        there = name in archive.metadata_keys
        return str(archive.get_metadata(name).decode(errors="replace")) if there else ""

    def entries() -> Iterator[Any]:
        return map(archive._get_entry_by_id, range(archive.entry_count))

    def download(address: str) -> bytes:
        try:
            return bytes(archive.get_entry_by_path(address.partition(":")[2]).get_item().content)
        except (KeyError, RuntimeError):
            raise SetupError(f"{path} has a damaged picture. Download it again.") from None

    source = about("Name") or source_name(path)
    abridged = "mini" in about("Flavour") or "_details:no" in about("Tags")
    # An abridged edition is left undated, so that any whole one replaces its text.
    revised = "" if abridged else about("Date")
    try:
        with (
            closing(Aliases()) as aliases,
            closing(_repeated(one.title for one in entries() if _is_page(one))) as shared_titles,
        ):
            aliases.add((to, one.title) for one in entries() if (to := _target(one)))
            for entry in filter(_is_page, entries()):
                article = from_html(bytes(entry.get_item().content).decode(errors="replace"))
                name = entry.path.removeprefix("A/").replace("_", " ")
                files = (_path(entry, address) for address in article.pictures)
                usable = (
                    f for f in files if archive.has_entry_by_path(f) and not f.endswith(".svg")
                )
                yield from page_entries(
                    source,
                    entry.title,
                    article.text,
                    url=article.url,
                    aliases=[name for name in aliases.of(entry.path) if name != "mainPage"],
                    site=about("Title") or path.name,
                    licence=about("License") or article.licence,
                    pictures={f"{archive.uuid}:{file}": "" for file in usable},
                    download=download,
                    revised=revised,
                    abridged=abridged,
                    path=name if name != entry.title and entry.title in shared_titles else "",
                )
    except RuntimeError as error:
        yield SourceProblem(f"{path} is damaged ({error}). Download it again, and add it again.")


def _is_page(entry: Any) -> bool:
    return not _target(entry) and bool(entry.get_item().mimetype.startswith("text/html"))


def _repeated(titles: Iterable[str]) -> DiskSet:
    repeated = DiskSet()
    with closing(DiskSet()) as seen:
        for title in titles:
            (repeated if title in seen else seen).add(title)
    return repeated


def _target(entry: Any) -> str | None:
    """Return the path that an entry redirects to, or `None` if it is not a redirect.

    A redirect to a section is stored as a small page that sends the browser on.
    """
    item = entry.get_item()
    if entry.is_redirect:
        return str(item.path)
    if not item.mimetype.startswith("text/html") or item.size > _LONGEST_REDIRECT:
        return None
    found = _REFRESH.search(bytes(item.content).decode(errors="replace"))
    return _path(entry, html.unescape(found[1])) if found else None


def _path(entry: Any, address: str) -> str:
    """Return the path in the archive of an address on an entry's page."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(entry.path), unquote(address)))
