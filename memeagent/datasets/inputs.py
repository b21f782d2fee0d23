"""Pictures as users name them: files, folders, URLs and standard input."""

import asyncio
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from PIL import Image, ImageOps

from tooling.vision.pictures import (
    MAX_BYTES,
    find_pictures,
    fit,
    load_picture,
    read_file_bytes,
    shrink,
)
from tracebuilder.runtime.errors import SearchError, SetupError

PictureLike = str | os.PathLike[str] | bytes | Image.Image

STDIN = "-"
_LONG_SIDE = 4096
"""The longest side that is kept, so that a crop can show detail that the model's copy lost.

A phone's usual photograph fits, and so needs no resizing here.
"""


def is_url(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def expand(sources: Iterable[str]) -> Iterator[str]:
    """Yield the sources, with each folder replaced by the pictures in it."""
    for source in sources:
        if is_url(source) or not os.path.isdir(source):  # noqa: PTH112 (never raises)
            yield source
            continue
        found = False
        for path in find_pictures(Path(source)):
            found = True
            yield str(path)
        if not found:
            yield source


def name_of(source: PictureLike) -> str:
    if isinstance(source, bytes | Image.Image):
        return "picture"
    name = os.fspath(source)
    return re.sub(r"(?<=://)[^/?#]*@", "", name, count=1) if is_url(name) else name


def load(
    source: Path | bytes, name: str | None = None, tell: Callable[[str], None] = lambda notice: None
) -> Image.Image:
    name = "Standard input" if name == STDIN else name
    return shrink(load_picture(source, name, tell, _LONG_SIDE // 2), _LONG_SIDE)


async def read_bytes(source: str | os.PathLike[str]) -> bytes:
    """Return the bytes of a file, a URL or standard input.

    Raises:
        SetupError: The source cannot be read. The message names it and the cause.
    """
    name = name_of(source)
    if source == STDIN:
        return sys.stdin.buffer.read(MAX_BYTES + 1)
    if is_url(source):
        from tooling.web.fetch import fetch_own

        try:
            return await fetch_own(str(source), max_bytes=MAX_BYTES)
        except SearchError as error:
            raise SetupError(f"{error} Check the address, or save the picture first.") from None
    if os.path.isdir(source):  # noqa: PTH112
        raise SetupError(f"{name} is a folder with no picture to read. Give a picture file.")
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (never raises)
    return await asyncio.to_thread(read_file_bytes, path, name)


async def read_picture(source: PictureLike) -> Image.Image:
    """Return the picture that a path, a URL, bytes or a Pillow image holds.

    Raises:
        SetupError: The source cannot be read. The message names it and the cause.
    """
    if not isinstance(source, str | os.PathLike | bytes | Image.Image):
        kind = type(source).__name__
        raise SetupError(f"image is a {kind}. Give a path, a URL, bytes or a Pillow image.")
    if isinstance(source, Image.Image):
        return fit(ImageOps.exif_transpose(source), _LONG_SIDE**2)
    if isinstance(source, bytes):
        return await asyncio.to_thread(load, source)
    return await asyncio.to_thread(load, await read_bytes(source), name_of(source))
