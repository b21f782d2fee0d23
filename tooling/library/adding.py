"""`library add`: from the sources a user names to stored entries with their vectors."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import Field

from tooling.library import store
from tooling.library.catalogues import CATALOGUES, read_catalogue
from tooling.library.entries import (
    SourceEntry,
    SourceProblem,
    StoredPicture,
    digest,
    digest_bytes,
    storable,
)
from tooling.library.files import is_readable_kind, read_file, read_folder
from tooling.library.filling import HERE, Filler, Workers
from tooling.library.hosts import Hosts, Refused
from tooling.library.library import Library
from tooling.library.spaces import Items, lacks_vectors
from tooling.library.wikis import export, zim
from tooling.library.wikis.site import read_site
from tooling.tables import Chosen
from tooling.vision.pictures import MAX_BYTES, encode, load_picture, read_file_bytes, shrink
from tooling.web.urls import web_url
from tooling.web.wiki.client import Wiki
from tracebuilder.runtime.errors import CallFailed, ModelUnavailable, SearchError, SetupError
from tracebuilder.runtime.records import Record

log = logging.getLogger(__name__)

PICTURE_SIDE = 512

_DECODED_SIDE = 4 * PICTURE_SIDE
_BATCH = 64
_PICTURES_AT_ONCE = 4

Download = Callable[[str], bytes]


class AddReport(Record):
    """What one `library add` did."""

    added: int
    updated: int
    skipped: int
    """How many entries were unchanged, were duplicates, or could not be read."""
    problems: list[str]
    """One message for each problem, with its file or row, its cause and its remedy."""
    failure: Literal["input", "server"] | None = Field(None, exclude=True)
    """What was at fault, if nothing could be read or none of the pictures could be downloaded."""


class _Prepared(NamedTuple):
    record: SourceEntry | None
    picture: StoredPicture | None = None
    problem: SourceProblem | None = None
    was_linked: bool = False
    """Whether its picture is on a server."""


def add_sources(
    library: Library,
    sources: Sequence[str],
    *,
    offline: bool = False,
    entity_folders: bool | None = None,
    join: bool = False,
    contact: str = "",
    columns: Chosen = (),
    progress: Callable[[int], None] | None = None,
    workers: Workers = HERE,
) -> AddReport:
    """Add folders, files, wikis and named collections, and embed whatever lacks a vector.

    Each batch is stored before it is embedded, so a run that is killed loses little, and running
    it again finishes it. `progress` is given the number of entries in each batch. With `join`,
    each entity joins the library's entity of the same name, even if one is a wiki's page.

    Raises:
        SetupError: A source does not exist, or the embedder is not the library's. Nothing is added.
    """
    download = _refuse_download if offline else _download
    records = chain(
        *(_open(source, download, offline, entity_folders, contact, columns) for source in sources)
    )
    fillers: dict[Items, Filler | SetupError] = {
        "pictures": library.picture_filler(offline=offline),
        "figures": library.figure_filler(),
        "passages": library.passage_filler(),
    }
    working = [filler for filler in fillers.values() if isinstance(filler, Filler)]
    outcomes: Counter[str] = Counter()
    problems: list[SourceProblem] = []
    hosts, downloaded = Hosts(), set[bool]()
    prepare = partial(_prepare, library, hosts, download, workers)
    with ThreadPoolExecutor(_PICTURES_AT_ONCE * workers.count) as pool:
        while batch := list(islice(records, _BATCH * workers.count)):
            prepared = list(pool.map(prepare, batch))
            problems += [one.problem for one in prepared if one.problem]
            downloaded |= {one.picture is not None for one in prepared if one.was_linked}
            with library.database.writing() as db:
                for record, picture, *_ in prepared:
                    offered = record and replace(record, joins=join)
                    outcomes[store.put(db, offered, picture) if offered else "unread"] += 1
            _fill(working, workers, problems)
            if progress:
                progress(len(batch))
    _fill(working, workers, problems)
    library.update_index()
    _say_what_lacks_vectors(library, fillers)
    problems += map(SourceProblem, hosts.problems)
    failure: Literal["input", "server"] | None = None
    if set(outcomes) == {"unread"}:
        failure = "input" if all(problem.is_bad_input for problem in problems) else "server"
    elif downloaded == {False} and not offline:
        failure = "server"
    return AddReport(
        added=outcomes["added"],
        updated=outcomes["updated"],
        skipped=outcomes["skipped"] + outcomes["unread"],
        problems=[storable(problem.message) for problem in problems],
        failure=failure,
    )


def check_sources(sources: Sequence[str], *, offline: bool = False) -> None:
    """Raise `SetupError` for a source that does not exist, before a library is made for it."""
    for source in sources:
        _open(source, _refuse_download, offline)


def _open(
    source: str,
    download: Download,
    offline: bool,
    entity_folders: bool | None = None,
    contact: str = "",
    columns: Chosen = (),
) -> Iterator[SourceEntry | SourceProblem]:
    """Check that a source exists, and return an iterator that reads it later.

    A name that is both a collection's and a folder's means the collection.
    """
    if source in CATALOGUES:
        if offline:
            raise SetupError(f"The collection {source} must be downloaded. Leave out --offline.")
        return read_catalogue(source, download)
    if source.lower().startswith(("http://", "https://")):
        wiki = Wiki(source, contact, bulk=True)
        if offline:
            raise SetupError(f"{wiki.host} must be downloaded from. Leave out --offline.")
        return read_site(wiki)
    return (
        replace(record, is_bad_input=True) if isinstance(record, SourceProblem) else record
        for record in _open_path(source, entity_folders, columns)
    )


def _open_path(
    source: str, entity_folders: bool | None, columns: Chosen
) -> Iterator[SourceEntry | SourceProblem]:
    path = Path(source).expanduser()
    try:
        is_folder, is_file = bool(source) and path.is_dir(), path.is_file()
    except OSError as error:
        raise SetupError(f"{source} cannot be read ({error.strerror}). Check the path.") from error
    if is_folder:
        return read_folder(path, entity_folders=entity_folders, columns=columns)
    if not is_file:
        raise SetupError(
            f"'{source}' is not a file or a folder, nor a collection ({', '.join(CATALOGUES)}). "
            "Check the path."
        )
    if path.suffix.lower() in export.SUFFIXES:
        return export.read_export(path)
    if path.suffix.lower() == zim.SUFFIX:
        return zim.read_zim(path)
    if not is_readable_kind(path):
        raise SetupError(
            f"{source} is not a picture, a note (.txt, .md), a table (.jsonl, .csv, .xlsx) or a "
            "wiki (.xml, .zim). Rename it, or export it as one of those."
        )
    return read_file(path, columns)


def _prepare(
    library: Library,
    hosts: Hosts,
    download: Download,
    workers: Workers,
    record: SourceEntry | SourceProblem,
) -> _Prepared:
    if isinstance(record, SourceProblem):
        return _Prepared(None, problem=record)
    if record.picture is None:
        return _Prepared(record)
    is_linked = isinstance(record.picture, str) and web_url(record.picture) is not None
    download = partial(hosts.download, record.download or download)
    try:
        picture = _stored_picture(library, download, workers, record.picture)
        return _Prepared(record, picture, was_linked=is_linked)
    except (SetupError, CallFailed) as error:
        failure = error
    with library.database.reading() as db:
        old = store.earlier_version(db, record)
    # The words are worth having, unless storing them would cost an entry the picture it has.
    costs_picture = old and old["has_picture"] and old["title"] != record.entry.title
    kept = record if (record.entry.text or record.entry.aliases) and not costs_picture else None
    if isinstance(failure, Refused):
        return _Prepared(kept, was_linked=True)
    message = str(failure) if record.where in str(failure) else f"{record.where}: {failure}"
    if kept:
        message += " Its text is kept without the picture."
    problem = SourceProblem(message, is_bad_input=isinstance(failure, SetupError))
    return _Prepared(kept, problem=problem, was_linked=is_linked)


def _stored_picture(
    library: Library, download: Download, workers: Workers, source: Path | str
) -> StoredPicture:
    data = read_file_bytes(source, str(source)) if isinstance(source, Path) else None
    name = digest(source) if data is None else digest_bytes(data)
    with library.database.reading() as db:
        if known := store.known_picture(db, name):
            return known
    data = download(str(source)) if data is None else data
    return StoredPicture(name, *workers.map(partial(_reduced, str(source)), [data]))


def _reduced(name: str, data: bytes) -> bytes:
    return encode(shrink(load_picture(data, name, enough=_DECODED_SIDE), PICTURE_SIDE))


def _download(url: str) -> bytes:
    from tooling.web.fetch import fetch

    return asyncio.run(fetch(url, max_bytes=MAX_BYTES, timeout=30))


def _refuse_download(url: str) -> bytes:
    raise SetupError(f"{url} must be downloaded. Leave out --offline.")


def _fill(fillers: list[Filler], workers: Workers, problems: list[SourceProblem]) -> None:
    """Embed what is new. An embedder that fails is taken off the list, and adding goes on."""
    for filler in list(fillers):
        try:
            for _ in filler.fill(workers):
                pass
        except (ModelUnavailable, SearchError) as error:
            fillers.remove(filler)
            message = (
                f"Some {filler.space.items} are stored without vectors, which the next "
                f"`library add` fills in. {error}"
            )
            problems.append(SourceProblem(message))


def _say_what_lacks_vectors(library: Library, fillers: dict[Items, Filler | SetupError]) -> None:
    with library.database.reading() as db:
        reasons = {
            items: reason
            for items, reason in fillers.items()
            if isinstance(reason, SetupError) and lacks_vectors(db, items)
        }
    if "pictures" in reasons:
        reasons.pop("figures", None)
    elif reason := reasons.pop("figures", None):
        log.warning("The library finds copies of its pictures, but no look-alikes. %s", reason)
    if reasons:
        log.warning(
            "Some %s are stored without vectors, so only keywords find them until a later "
            "`library add` or `library reembed` can fill them in. %s",
            " and ".join(reasons),
            next(iter(reasons.values())),
        )
