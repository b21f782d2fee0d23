"""Tables that are named by an address: on Hugging Face, or at a URL."""

import asyncio
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from tooling.hub_datasets import Hub, is_address
from tooling.library.entries import digest
from tooling.library.rows import known_columns
from tooling.tables import TABLE_SUFFIXES, Chosen
from tooling.tables.downloaded import cache_folder
from tooling.tables.shards import shards_of
from tracebuilder.runtime.errors import SearchError, SetupError
from tracebuilder.runtime.files import MAX_BYTES, write_atomically

_TIMEOUT = 300
_GITHUB_PAGE = re.compile(r"(?i)^(https?://[^/]+/[^/]+/[^/]+)/blob/")


def downloaded(sources: Iterable[str], hub: Hub, columns: Chosen = ()) -> Iterator[str]:
    """Yield the sources, with the downloaded files in place of each table's address."""
    for source in sources:
        if is_address(source):
            yield from map(str, shards_of(hub.local(source, known_columns(columns))))
        elif suffix := _table_suffix(source):
            yield str(_table_at(source, suffix, hub.offline))
        else:
            yield source


def _table_suffix(source: str) -> str | None:
    """Return the suffix of a URL that names a table, and `None` for any other source."""
    path = re.match(r"(?i)https?://[^/?#]+(/[^?#]*)", source)
    suffix = PurePosixPath(path[1]).suffix.lower() if path else None
    return suffix if suffix in TABLE_SUFFIXES else None


def _table_at(url: str, suffix: str, offline: bool) -> Path:
    """Download a table. Its file is the same each time, so adding it again updates its entries."""
    from tooling.web.fetch import fetch_own

    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise SetupError(f"The table's address is not a URL ({error}). Check it.") from None
    stem = re.sub(r"[^\w.-]", "_", PurePosixPath(parts.path).stem)[:80]
    file = cache_folder("tables") / digest(url) / f"{stem}{suffix}"
    if offline:
        if not file.exists():
            raise SetupError(f"{file.name} must be downloaded. Leave out --offline.")
        return file
    if parts.hostname == "github.com":  # The address in a browser is of a page about the file.
        url = _GITHUB_PAGE.sub(r"\1/raw/", url)
    try:
        data = asyncio.run(fetch_own(url, max_bytes=MAX_BYTES, timeout=_TIMEOUT))
    except SearchError as error:
        raise SetupError(f"{error} Check the address, and run the command again.") from None
    if re.match(rb"(?i)\s*<(!doctype html|html)", data):
        raise SetupError(f"The address of {file.name} gives a web page. Give the raw file's.")
    write_atomically(file, data)
    return file
