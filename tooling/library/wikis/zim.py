"""Kiwix archives. libzim is under the GPL, so it is an extra and is imported only here."""

import posixpath
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tooling.hub import require
from tooling.library.entries import SourceEntry, SourceProblem
from tooling.library.rows import source_name
from tooling.library.wikis.pages import Aliases, page_entries
from tooling.web.wiki.markup import from_html
from tracebuilder.runtime.errors import SetupError

SUFFIX = ".zim"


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
        with closing(Aliases()) as aliases:
            aliases.add((one.get_item().path, one.title) for one in entries() if one.is_redirect)
            for entry in entries():
                if entry.is_redirect or not (item := entry.get_item()).mimetype.startswith(
                    "text/html"
                ):
                    continue
                article = from_html(bytes(item.content).decode(errors="replace"))
                folder = posixpath.dirname(entry.path)
                files = (
                    posixpath.normpath(posixpath.join(folder, unquote(p))) for p in article.pictures
                )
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
                )
    except RuntimeError as error:
        yield SourceProblem(f"{path} is damaged ({error}). Download it again, and add it again.")
