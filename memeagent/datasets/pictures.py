"""Finding the picture that a row names."""

import os
import re
import unicodedata
from collections import defaultdict
from pathlib import Path, PurePosixPath

from tooling.tables.downloaded import check_may_name
from tooling.vision.pictures import PICTURE_SUFFIXES
from tracebuilder.runtime.errors import SetupError

_LONGEST_PATH = 1000
_MOST_FOLDERS = 40
_FOR_PICTURES = re.compile(r"(?i)(\w+?[_ -])?(img|image|pic|picture|meme|photo)s?([_ -][a-z]+)?")


class PictureFinder:
    """A finder of picture files, starting from a table's folder. It lists each folder once."""

    def __init__(self, folder: Path, place: str = "") -> None:
        self.place = place
        """The way from the table's folder to the pictures, if they are in no usual place."""
        self._folder = Path(os.path.abspath(folder))  # noqa: PTH100 - links stay as they are
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def relative_name(self, written: str) -> str:
        """Return a path relative to the table, the same however and wherever it was written."""
        path = Path(os.path.normpath(written.replace("\\", "/")))
        if path.is_relative_to(self._folder):
            path = path.relative_to(self._folder)
        return unicodedata.normalize("NFC", path.as_posix())

    def find(self, written: str) -> Path:
        """The named file, or else the one picture that has its stem in any case and format.

        Only a bare name is also looked for in `images` folders: `cats/1.png` is not `images/1.png`.
        """
        found = self._find(written)
        check_may_name(self._folder, found)
        return found

    def _find(self, written: str) -> Path:
        if re.match(r"(?i)https?://|data:", written):
            raise SetupError("the picture is a URL. Download it and give its path instead.")
        name = PurePosixPath(written.replace("\\", "/"))
        folders = [Path(os.path.normpath(self._folder / self.place)) / name.parent]
        if len(name.parts) == 1 and not self.place:
            folders += [self._folder / "images", self._folder.parent / "images"]
        for folder in folders:
            if os.path.isfile(folder / name.name):  # noqa: PTH113 - never raises on odd names
                return folder / name.name
        stem = name.stem if is_picture_name(name.name) else name.name
        for folder in folders:
            alike = self._by_stem(folder).get(_fold(stem), [])
            alike = [path for path in alike if _fold(path.name) == _fold(name.name)] or alike
            if len(alike) == 1:
                return alike[0]
            if alike:
                names = " or ".join(path.name for path in alike)
                raise SetupError(f"the picture {written!r} could be {names}. Give its exact name.")
        raise SetupError(
            f"the picture {written[:200]!r} was not found. Give its path from {self._folder}."
        )

    def look_for(self, written: str) -> Path | None:
        try:
            return self.find(written) if len(written) < _LONGEST_PATH else None
        except (SetupError, OSError):
            return None

    def forget_listings(self) -> None:
        self._listings.clear()

    def _by_stem(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._listings:
            listing = self._listings[folder] = defaultdict(list)
            for path in sorted(folder.iterdir()) if os.path.isdir(folder) else ():  # noqa: PTH112
                if is_picture_name(path.name):
                    listing[_fold(path.stem)].append(path)
        return self._listings[folder]


def is_picture_name(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in PICTURE_SUFFIXES


def folders_near(table: Path) -> list[str]:
    """Return the folders where a table's pictures may be, relative to the table.

    They are the folder above it, two levels of folders below it, and neighbouring folders with
    names such as `images`.
    """

    def inside(place: str) -> list[str]:
        _, names, _ = next(os.walk(table.parent / place), ("", [], []))
        shown = sorted(name for name in names if not name.startswith((".", "__")))
        return [str(PurePosixPath(place, name)) for name in shown[:_MOST_FOLDERS]]

    beside = [place for place in inside("..") if _FOR_PICTURES.fullmatch(place[3:])]
    near = [*inside(""), *beside]
    return ["..", *near, *[below for place in near for below in inside(place)][:_MOST_FOLDERS]]


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
