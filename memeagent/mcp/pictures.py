"""The pictures that an MCP host may read. Its model names them, so no name is trusted."""

import asyncio
import base64
import os
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from boltons.cacheutils import LRU
from PIL import Image

from memeagent.datasets.inputs import is_url, load
from tooling.web.fetch import fetch
from tracebuilder.runtime.errors import SetupError

_DOWNLOADS_KEPT = 4


class HostPictures:
    def __init__(self, allow: Iterable[Path], *, offline: bool) -> None:
        self.folders = [Path(os.path.realpath(folder.expanduser())) for folder in allow]
        for folder in self.folders:
            if not folder.is_dir():
                raise SetupError(
                    f"--allow {folder} is not a folder. Give the folder of your memes."
                )
        self._offline = offline
        self._downloads = LRU(_DOWNLOADS_KEPT)

    async def read(self, source: str) -> Image.Image:
        """Return the picture at a URL, in a data URL, or in a file inside the allowed folders.

        It raises `SetupError` or `SearchError`, with a message that is written for the host's
        model.
        """
        source = source.strip()
        if is_url(source):
            return await asyncio.to_thread(load, await self._download(source))
        if source.startswith("data:"):
            return await asyncio.to_thread(load, _decoded(source))
        return await asyncio.to_thread(lambda: load(self._file(source), source))

    async def _download(self, url: str) -> bytes:
        """Return a URL's bytes.

        The last few downloads are kept, because a crop's id means nothing if the picture has
        changed.
        """
        if self._offline:
            raise SetupError("The server runs with --offline and fetches no URL. Give a file.")
        data: bytes = self._downloads.get(url) or self._downloads.setdefault(url, await fetch(url))
        return data

    def _file(self, source: str) -> Path:
        """Return the file that `source` names, if it lies inside an allowed folder.

        A path outside them is refused in the same words whether or not the file exists.
        """
        if not self.folders:
            raise SetupError(
                "No local file may be read. Give a URL, or ask the user to start the server "
                "with: memeagent mcp --allow FOLDER"
            )
        try:
            name = url2pathname(urlsplit(source).path) if source.startswith("file:") else source
            # A host starts the server in a folder of its own choice, so that is no base.
            paths = [Path(os.path.realpath(f / Path(name).expanduser())) for f in self.folders]
        except (OSError, RuntimeError, ValueError):
            paths = []
        allowed = [path for path in paths if any(map(path.is_relative_to, self.folders))]
        folders = ", ".join(map(str, self.folders))
        if not allowed:
            raise SetupError(
                f"That path is outside the allowed folders ({folders}). "
                "The user can add one by starting the server with --allow FOLDER."
            )
        if found := next(filter(os.path.isfile, allowed), None):
            return found
        raise SetupError(f"There is no such file in {folders}. Give the meme's own path or URL.")


def _decoded(uri: str) -> bytes:
    try:
        return base64.b64decode(uri.partition(";base64,")[2])
    except ValueError:
        raise SetupError("The data URL is not valid base64. Give a path or a URL.") from None
