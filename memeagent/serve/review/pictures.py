"""Finding the very picture that a result is about."""

import asyncio
import hashlib
import os
from contextlib import suppress
from pathlib import Path

from guides.run.folder import digest
from memeagent.datasets.inputs import is_url, load, read_bytes
from memeagent.serve.review.items import Item
from tooling.vision.pictures import encode, read_file_bytes
from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.files import write_atomically


class Pictures:
    """The pictures of a review whose decisions are in the given file."""

    def __init__(self, decisions: Path) -> None:
        self.folder = decisions.absolute().parent
        self._copies = decisions.absolute().with_suffix("")

    async def read(self, item: Item) -> bytes:
        """Return the picture that the model saw, or raise `SetupError` if it is gone."""
        if not is_url(item.image):
            if file := await asyncio.to_thread(self.file_of, item):
                return await read_bytes(file)
            if not any(map(os.path.isfile, self._places(item))):
                raise SetupError(
                    f"The picture is gone: {item.image} does not exist any more. Put it back, or "
                    "start the server in the folder where the results were made."
                )
        elif (copy := self._copy_of(item)).exists():
            return await read_bytes(copy)
        else:
            data = await read_bytes(item.image)
            if item.sha256 in ("", hashlib.sha256(data).hexdigest()):
                return data
        raise SetupError(
            f"The picture that the model saw is gone: {item.image} is now another one."
        )

    async def keep(self, item: Item) -> str:
        """Return the path of an item's picture as a data set needs it, or "" if it is gone."""
        if not is_url(item.image):
            return await asyncio.to_thread(self.path_of, item)
        if not (copy := self._copy_of(item)).exists():
            try:
                picture = await asyncio.to_thread(load, await self.read(item))
            except SetupError:
                return ""
            write_atomically(copy, encode(picture))
        return str(copy.relative_to(self.folder))

    def path_of(self, item: Item) -> str:
        """Return the way from the decisions to an item's file, or "" if there is no such file."""
        file = self.file_of(item)
        if file and file.is_relative_to(self.folder):
            file = file.relative_to(self.folder)
        return str(file or "")

    def file_of(self, item: Item) -> Path | None:
        """Return the file that holds an item's picture, if there still is one."""
        for place in self._places(item):
            if item.sha256:
                if checksum_of(place) == item.sha256:
                    return place
            elif os.path.isfile(place):  # noqa: PTH113 (never raises)
                return place
            elif len(Path(item.image).parts) > 1 and os.path.isdir(place.parent):  # noqa: PTH112
                # The picture's own folder is here, so a namesake further away is another picture.
                break
        return None

    def _places(self, item: Item) -> list[Path]:
        """Return where a picture may be, nearest to the results first.

        The command wrote the path relative to its own working folder, which is not recorded.
        """
        folders = self.folder, *self.folder.parents, Path.cwd()
        return [*dict.fromkeys(folder / item.image for folder in folders)]

    def _copy_of(self, item: Item) -> Path:
        """Return the path of the local copy of a picture that has a URL.

        A copy is kept because a data set needs files, and a posted picture may be gone tomorrow.
        """
        name = digest([item.image, item.sha256] if item.sha256 else item.image)
        return self._copies / f"{name}.jpg"


def checksum_of(path: Path | None) -> str:
    """Return the SHA-256 of a file, or "" if it cannot be read."""
    with suppress(SetupError):
        if path and os.path.isfile(path):  # noqa: PTH113 (never raises)
            return hashlib.sha256(read_file_bytes(path, path.name)).hexdigest()
    return ""
