"""Search results on disk, so that a repeated search costs nothing."""

import hashlib
import json
import logging
import re
import time
from contextlib import suppress
from pathlib import Path

from tooling.hits import Hit
from tracebuilder.runtime.errors import DiskFull, warn_once
from tracebuilder.runtime.files import replacing

log = logging.getLogger(__name__)

FORMAT = 1
_OUR_FILE = re.compile(r"\.?search-[0-9a-f]{32}\.json(\.[0-9a-f]{32})?")


def cache_key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


class Cache:
    """A folder with one file of results for each search.

    Each file is put in place in one step, so processes need no lock.

    A cache that is damaged or cannot be written costs a new search and nothing more.
    """

    def __init__(self, folder: Path, hours: float) -> None:
        self._folder = folder
        self._seconds = hours * 3600
        self._swept = False

    def get(self, key: str) -> list[Hit] | None:
        path = self._path(key)
        try:
            if self._expired(path) or self._is_newer(text := path.read_text(encoding="utf-8")):
                return None
            return [Hit.model_validate(hit) for hit in json.loads(text)["hits"]]
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def put(self, key: str, hits: list[Hit]) -> None:
        entry = {"format": FORMAT, "hits": [hit.model_dump() for hit in hits]}
        try:
            with replacing(self._path(key)) as file:
                file.write(json.dumps(entry).encode())
            self._sweep()
        except OSError as error:
            self._warn(f"cannot be written ({error.strerror}). Check its permissions")
        except DiskFull:
            self._warn("cannot be written, as the disk is full. Free some space")

    def _path(self, key: str) -> Path:
        return self._folder / f"search-{key}.json"

    def _expired(self, path: Path) -> bool:
        return time.time() - path.stat().st_mtime > self._seconds

    def _is_newer(self, text: str) -> bool:
        newer: bool = json.loads(text)["format"] > FORMAT
        if newer:
            self._warn("holds searches from a newer memeagent, which are run again. Upgrade")
        return newer

    def _sweep(self) -> None:
        """Delete the expired files. Only the first call does anything."""
        if self._swept:
            return
        self._swept = True
        for path in self._folder.iterdir():
            with suppress(OSError):  # Another process may be sweeping too.
                if _OUR_FILE.fullmatch(path.name) and self._expired(path):
                    path.unlink()

    def _warn(self, message: str) -> None:
        warn_once(log, f"The web cache in {self._folder} {message}.")
