"""Data sets on Hugging Face, named as `hf://datasets/OWNER/NAME[@REVISION][/PATH]`."""

import asyncio
import logging
import math
import os
import re
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from tooling.hub import turn_telemetry_off
from tooling.tables import TABLE_SUFFIXES, Row, parse_cell, read_table
from tooling.tables.shards import all_shards, split_name
from tooling.vision.pictures import PICTURE_SUFFIXES
from tracebuilder.runtime.concurrency import Progress, quietly
from tracebuilder.runtime.errors import Error, SetupError, described

if TYPE_CHECKING:
    from huggingface_hub import HfUri

log = logging.getLogger(__name__)

CARD = "README.md"

# An address that has passed through `Path` has lost a slash, and on Windows has backslashes.
_ADDRESS = re.compile(r"(?i)hf:[/\\]+|https:[/\\]+(huggingface|hf)\.co[/\\](?=datasets[/\\])")
_FORM = "Write it as hf://datasets/OWNER/NAME[@REVISION][/PATH]."
_NOT_TABLES = re.compile(r"(dataset_(infos?|dict)|state|.*croissant.*)\.json")
_NOTES = (".txt", ".md")
_FILES_AT_ONCE = 8
_NAMES_SHOWN = 12
_MB = 10**6
_QUICK_MB = 10


def is_address(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and bool(_ADDRESS.match(os.fspath(source)))


def as_written(source: str | os.PathLike[str]) -> str:
    """Return a path as text, or an address as it was before `Path` changed its slashes."""
    text = os.fspath(source)
    return re.sub(":/+", "://", text.replace("\\", "/"), count=1) if is_address(text) else text


def _running_task() -> asyncio.Task[Any] | None:
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None


@dataclass(frozen=True)
class Hub:
    """How data sets are fetched. With `offline`, only what was downloaded before can be read."""

    offline: bool = False
    progress: Progress = quietly
    task: asyncio.Task[Any] | None = field(default_factory=_running_task)
    """The task that waits for the data. Downloads end when it is cancelled, as Ctrl-C does."""

    def local(
        self, source: str | os.PathLike[str], known: Collection[str] = (), rows: int | None = None
    ) -> Path:
        """Return the table or folder at an address, downloaded. A path is returned as it is.

        Only the pictures that the table names, or its first `rows`, come with it. `known` is as
        for `read_table`.

        Raises:
            SetupError: The address is missing or gated, or the download did not finish.
        """
        if not is_address(source):
            return Path(source).expanduser()
        address = _parsed(as_written(source))
        with _explaining(address, self.offline):
            repository = _Repository(address, self)
            files = _files_meant(address, repository.sizes)
            log.info("%s", repository.credit())
            repository.download(files)
            first = repository.folder / files[0]
            if first.suffix.lower() not in TABLE_SUFFIXES:
                return repository.folder / address.path_in_repo
            table = all_shards(first) if len(files) > 1 else first
            if pictures := [f for f in repository.sizes if _suffix(f) in PICTURE_SUFFIXES]:
                repository.download(_named(pictures, islice(read_table(table, known=known), rows)))
            return table


def _parsed(text: str) -> "HfUri":
    from huggingface_hub import parse_hf_uri

    try:
        address = parse_hf_uri(re.sub("(?i)^hf:", "hf:", text).rstrip("/"))
    except ValueError:
        address = None
    if not address or address.type != "dataset":
        raise SetupError(f"{text} is not the address of a data set. {_FORM}")
    return address


class _Repository:
    """One revision of a data set: the list of its files, and their folder in the cache."""

    def __init__(self, address: "HfUri", hub: Hub) -> None:
        import huggingface_hub as library

        turn_telemetry_off()
        self._name, self._hub = address.id, hub
        self._which: dict[str, Any] = {"repo_id": address.id, "repo_type": "dataset"}
        self._which["revision"] = self._commit = (
            library.HfApi()
            .resolve_revision(
                **self._which, revision=address.revision, local_files_only=hub.offline
            )
            .resolved
        )
        # This call also stores the list of files, which later shows whether any is missing.
        snapshot = library.snapshot_download(
            **self._which, allow_patterns=[CARD, ".gitattributes"], local_files_only=hub.offline
        )
        self.folder = Path(snapshot)
        self.sizes = {file.path: file.size for file in library.get_cached_repo_tree(**self._which)}

    def credit(self) -> str:
        """Return a line with the data set's revision, and the licence that its card states."""
        from huggingface_hub import metadata_load
        from yaml import YAMLError

        try:
            card = metadata_load(self.folder / CARD) or {}
        except (OSError, ValueError, YAMLError):
            card = {}
        stated = card.get("license_name") or card.get("license") or "none is stated"
        licence = ", ".join(map(str, stated)) if isinstance(stated, list) else stated
        return (
            f"{self._name}, revision {self._commit[:7]}. Licence: {licence}. "
            f"Its terms: https://huggingface.co/datasets/{self._name}"
        )

    def download(self, files: list[str]) -> None:
        """Download those of the files that are not in the cache. Each is kept once it is whole."""
        from huggingface_hub import hf_hub_download
        from huggingface_hub.utils.tqdm import tqdm

        if not (missing := [file for file in files if not (self.folder / file).is_file()]):
            return
        if self._hub.offline:
            raise SetupError(
                f"{self._name} is only partly downloaded: it lacks {_some(missing, 3)}. "
                "Run the command once without --offline."
            )
        size = sum(self.sizes[file] for file in missing)
        what = "one file" if len(missing) == 1 else f"{len(missing):,} files"
        megabytes = math.ceil(size / _MB)
        if megabytes > _QUICK_MB:
            log.info("Downloading %s MB, once.", f"{megabytes:,}")
        arrived, counting = dict.fromkeys(missing, 0), threading.Lock()
        done = 0

        def count(file: str, so_far: float) -> None:
            nonlocal done
            if self._hub.task and self._hub.task.cancelling():
                raise asyncio.CancelledError
            with counting:
                more = max(min(int(so_far), self.sizes[file]) - arrived[file], 0)
                arrived[file] += more
                done += more
                stage = f"Downloading {what} (MB)"
                self._hub.progress(stage, megabytes * done // (size or 1), megabytes)

        def fetch(file: str) -> None:
            class Counter(tqdm):
                """A bar that is never drawn, and passes its count on."""

                def update(self, n: float | None = 1) -> None:
                    self.n += n or 0
                    count(file, self.n)

            hf_hub_download(**self._which, filename=file, tqdm_class=Counter)
            count(file, self.sizes[file])

        pool = ThreadPoolExecutor(_FILES_AT_ONCE)
        try:
            list(pool.map(fetch, missing))
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def _explaining(address: "HfUri", offline: bool) -> Iterator[None]:
    """Hide the library's own progress bars, and give each of its errors a cause and a remedy."""
    from huggingface_hub import errors, get_token
    from huggingface_hub.utils.tqdm import disable_progress_bars

    name, log_in = address.id, "run `hf auth login` or set HF_TOKEN"
    try:
        with disable_progress_bars():
            yield
    except Error:
        raise
    except errors.GatedRepoError:
        raise SetupError(
            f"The data set {name} is gated. Accept its terms at "
            f"https://huggingface.co/datasets/{name}, then {log_in}."
        ) from None
    except errors.RevisionNotFoundError:
        raise SetupError(
            f"The data set {name} has no revision {address.revision!r}. "
            "Give a branch, a tag or a commit, or leave out the revision."
        ) from None
    except Exception as error:  # The hub's errors share no base class.
        is_refused = isinstance(error, errors.HfHubHTTPError) and error.response.status_code == 401
        if offline:
            message = f"{name} has not been downloaded. Run the command once without --offline."
        elif isinstance(error, errors.RepositoryNotFoundError) or (is_refused and not get_token()):
            message = (
                f"Hugging Face has no data set {name}. Check the name. If it is private, {log_in}."
            )
        elif is_refused:
            message = f"Hugging Face refused your token. To give another, {log_in}."
        else:
            message = (
                f"The download of {name} did not finish ({described(error.__cause__ or error)}). "
                "Whole files are kept, and the same command resumes."
            )
        raise SetupError(message) from None


def _files_meant(address: "HfUri", sizes: Mapping[str, int]) -> list[str]:
    """Return the one table's files that an address means, or else its pictures and notes."""
    path = address.path_in_repo
    if path in sizes:
        return [path]
    shown = [file for file in sorted(sizes) if not re.search(r"(^|/)\.", file) and file != CARD]
    inside = [f for f in shown if not path or f.startswith(f"{path}/") or split_name(f) == path]
    tables = _tables(inside)
    if len(tables) == 1:
        return tables.popitem()[1]
    if tables:
        choices = [replace(address, path_in_repo=name).to_uri() for name in tables]
        listed = "\n  ".join(choices[:_NAMES_SHOWN])
        more = f"\n  and {len(choices) - _NAMES_SHOWN} more." if choices[_NAMES_SHOWN:] else ""
        raise SetupError(f"{address.to_uri()} holds several tables. Name one:\n  {listed}{more}")
    if files := [file for file in inside if _suffix(file) in (*PICTURE_SUFFIXES, *_NOTES)]:
        return files
    if inside or not path:
        raise SetupError(
            f"{address.to_uri()} holds no table and no picture, only {_some(inside or [CARD])}. "
            f"Fetch it with `hf download {address.id} --repo-type dataset`, unpack it, and give "
            "its path."
        )
    names = [*_tables(shown)] or [*dict.fromkeys(file.partition("/")[0] for file in shown)]
    raise SetupError(f"The data set {address.id} has no {path!r}. It has: {_some(names)}.")


def _tables(files: Iterable[str]) -> dict[str, list[str]]:
    """Return each table's files by its name. A `metadata` table describes a folder, and wins."""
    tables: dict[str, list[str]] = defaultdict(list)
    for file in files:
        if _suffix(file) in TABLE_SUFFIXES and not _NOT_TABLES.fullmatch(PurePosixPath(file).name):
            tables[split_name(file)].append(file)
    return {n: f for n, f in tables.items() if PurePosixPath(n).stem == "metadata"} or tables


def _named(pictures: list[str], rows: Iterable[Row]) -> list[str]:
    """Return the pictures whose stem is in a cell of these rows, or is the name of one."""
    stems = set()
    for row in rows:
        for cell in map(parse_cell, (row.key, *row.fields.values())):
            for item in cell if isinstance(cell, list) else [cell]:
                name = PurePosixPath(str(item).strip().replace("\\", "/").casefold())
                stems |= {name.name, name.stem}
    return [file for file in pictures if PurePosixPath(file).stem.casefold() in stems]


def _suffix(file: str) -> str:
    return PurePosixPath(file).suffix.lower()


def _some(names: list[str], most: int = _NAMES_SHOWN) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
