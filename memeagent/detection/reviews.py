"""People's decisions on a results file of `detect`, each tied to the picture that was judged."""

import asyncio
import hashlib
import logging
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from guides.run.folder import digest
from memeagent.batch.results import cell
from memeagent.datasets.inputs import is_url, load, read_bytes
from memeagent.detection.decisions import (
    FORMAT,
    DecisionsFile,
    ReviewDecision,
    Row,
    decision_in,
    name_of_meme,
    version_of,
)
from memeagent.detection.detector import by_risk
from memeagent.detection.verdicts import Item, policy_of, read_verdicts
from tooling.vision.pictures import encode, read_file_bytes
from tracebuilder.runtime.errors import Error, SetupError
from tracebuilder.runtime.files import write_atomically
from tracebuilder.runtime.prompts import scrubbed

log = logging.getLogger(__name__)

_REPLACED = "replaced"
"""Stands for the checksum of a picture that was replaced before anything recorded it."""


class Conflict(Error):
    """The decision that a reviewer saw is no longer the saved one."""


class Review:
    """The rows of one results file, with the decisions that people have made on them."""

    def __init__(self, results: Path) -> None:
        self.results, self.path = results, decisions_of(results)
        self._folder = self.path.absolute().parent
        items, self.problems = read_verdicts(results)
        if problems := self.problems:
            log.warning("Rows left out: %d. The first is %s", len(problems), problems[0])
        self.task = items[0].task
        self.policy = policy_of(results, self.task)
        self.changes: list[str] = []
        """The id of each item whose decision has changed, in the order of the changes."""
        self._named: dict[str, list[Item]] = defaultdict(list)
        for item in items:
            self._named[item.name].append(item)
        self._file = DecisionsFile(self.path, self.task)
        self._file.load(self._upgraded)
        self.items = {item.id: item for item in sorted(items, key=lambda one: by_risk(vars(one)))}
        self._note_changes(*self.items.values())

    def refresh(self) -> None:
        """Read the decisions again if the file was edited while the review was open."""
        if self._file.is_stale:
            self._file.load(self._upgraded)
            self._note_changes(*self.items.values())

    async def picture(self, item: Item) -> bytes:
        """Return the picture that was judged, or raise `SetupError` if it is gone."""
        if not is_url(item.image):
            if file := await asyncio.to_thread(self._file_of, item):
                return await read_bytes(file)
            if not any(map(os.path.isfile, self._places(item))):
                raise SetupError(f"The picture is gone: {item.image} does not exist any more.")
        elif (copy := self._copy_of(item)).exists():
            return await read_bytes(copy)
        else:
            data = await read_bytes(item.image)
            if item.sha256 in ("", hashlib.sha256(data).hexdigest()):
                return data
        raise SetupError(f"The picture that was judged is gone: {item.image} is now another one.")

    async def decide(
        self, item: Item, decision: ReviewDecision | None, seen: str | None = None
    ) -> None:
        """Save a decision on an item, or withdraw it with `None`. A failed save changes nothing.

        Raises:
            Conflict: `seen` is given, and is not the item's version.
        """
        image = await self._kept_picture(item) if decision else ""
        # Nothing is awaited from here on, so no other decision can come between check and save.
        self.refresh()
        if seen not in (None, item.version):
            raise Conflict("Someone else has changed this decision. Look at it, and choose again.")
        row = None
        if decision:
            earlier = self._file.rows.get(item.id, {})
            image = image or earlier.get("image") or item.image
            row = earlier | {"id": item.id, "image": image, **scrubbed(decision.model_dump())}
            row |= _fields_of(item) | {"detected": item.label}
        self._file.save(item.id, row)
        self._note_changes(item)

    def _note_changes(self, *items: Item) -> None:
        for item in items:
            if (version := version_of(row := self._file.rows.get(item.id))) != item.version:
                item.decision, item.version = decision_in(row), version
                self.changes.append(item.id)

    async def _kept_picture(self, item: Item) -> str:
        """Return the path of an item's picture as a data set needs it, or "" if it is gone."""
        if not is_url(item.image):
            file = await asyncio.to_thread(self._file_of, item)
        elif not (file := self._copy_of(item)).exists():
            try:
                picture = await asyncio.to_thread(load, await self.picture(item))
            except SetupError:
                return ""
            write_atomically(file, encode(picture))
        if file and file.is_relative_to(self._folder):
            file = file.relative_to(self._folder)
        return str(file or "")

    def _copy_of(self, item: Item) -> Path:
        """Return the path of the local copy of a picture that has a URL.

        A copy is kept because a data set needs files, and a posted picture may be gone tomorrow.
        """
        name = digest([item.image, item.sha256] if item.sha256 else item.image)
        return self.path.absolute().with_suffix("") / f"{name}.jpg"

    def _places(self, item: Item) -> list[Path]:
        """Return where a picture may be, nearest to the results first.

        `detect` wrote the path relative to its own working folder, which is not recorded.
        """
        folders = self._folder, *self._folder.parents, Path.cwd()
        return [*dict.fromkeys(folder / item.image for folder in folders)]

    def _file_of(self, item: Item) -> Path | None:
        """Return the file that holds an item's picture, if there still is one."""
        for place in self._places(item):
            if item.sha256:
                if _checksum(place) == item.sha256:
                    return place
            elif os.path.isfile(place):  # noqa: PTH113 (never raises)
                return place
            elif len(Path(item.image).parts) > 1 and os.path.isdir(place.parent):  # noqa: PTH112
                # The picture's own folder is here, so a namesake further away is another picture.
                break
        return None

    def _upgraded(self, rows: list[Row]) -> list[Row]:
        """Return the rows, with each that knows its picture only by name tied to its content."""
        by_name = defaultdict(list)
        for row in rows:
            by_name[row["id"].partition("-")[0]].append(row)
        ids, upgrades = {row["id"] for row in rows}, {}
        for name, items in self._named.items():
            for item in items:
                if not item.id:
                    item.sha256 = item.sha256 or self._likely_checksum(item, by_name[name])
                    item.id = _id_of(item)
            first = items[0]
            # Format 1 took the name from a CSV cell as it stood, with its apostrophe.
            for alias in name, name_of_meme(cell(first.image), cell(first.context)):
                for row in by_name[alias]:
                    if row["id"] == alias and row["id"] not in upgrades:
                        new = self._tied(row, first)
                        if new["id"] == alias or new["id"] not in ids:
                            ids.add(new["id"])
                            upgrades[alias] = new
        return [upgrades.get(row["id"], row) for row in rows]

    def _likely_checksum(self, item: Item, rows: list[Row]) -> str:
        """Return a checksum for a result that has none, given the decisions under its name.

        It is that of the picture that a reviewer saw in its place, or else of the one there now.
        """
        if is_url(item.image):
            return ""
        file, others = self._file_of(item), {one.sha256 for one in self._named[item.name]}
        for row in rows:
            is_here = not file or file == self._folder / (row.get("image") or "")
            if is_here and row.get("sha256") and row["sha256"] not in others:
                return str(row["sha256"])
        now = _checksum(file) if file else ""
        return _REPLACED if now and now in others else now

    def _tied(self, row: Row, item: Item) -> Row:
        """Return a row with the checksum of the picture that it names, and the item's own text."""
        if item.sha256 != _REPLACED and not is_url(item.image):
            shown = row.get("sha256") or _checksum(self._folder / (row.get("image") or ""))
            item = item.model_copy(update={"sha256": shown or item.sha256})
        tied = _fields_of(item) | row | {"id": _id_of(item), "format": FORMAT}
        if row.get("context") == cell(item.context):
            tied["context"] = item.context
        return row | tied


def _id_of(item: Item) -> str:
    return f"{item.name}-{digest(item.sha256)}" if item.sha256 else item.name


def _fields_of(item: Item) -> Row:
    """Return what a decision's row holds of its item."""
    fields = {"context": item.context, "task": item.task, "format": FORMAT}
    if item.text:
        fields["text"] = item.text
    # The copy of a linked picture is ours, and has other bytes than the original.
    if item.sha256 and not is_url(item.image):
        fields["sha256"] = item.sha256
    return fields


def _checksum(path: Path) -> str:
    """Return the SHA-256 of a file, or "" if it cannot be read."""
    with suppress(SetupError):
        if os.path.isfile(path):  # noqa: PTH113 (never raises)
            return hashlib.sha256(read_file_bytes(path, path.name)).hexdigest()
    return ""


def decisions_of(results: Path) -> Path:
    return results.with_name(f"{results.stem}.reviewed.jsonl")


@contextmanager
def open_review(results: Path) -> Iterator[Review]:
    if not (results := results.expanduser()).is_file():
        raise SetupError(f"{results} is not a file. Give what `detect --out` wrote.")
    path = decisions_of(results)
    try:
        lock = FileLock(path.with_name(f".{path.name}.lock"), timeout=0).acquire()
    except Timeout:
        raise SetupError(f"Another server is writing {path}. Use that one, or stop it.") from None
    with lock:
        yield Review(results)
