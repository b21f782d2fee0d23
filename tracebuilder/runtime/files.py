"""Reading text files, and writing files that a kill never leaves half done."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from errno import EDQUOT, EFBIG, ENOSPC
from pathlib import Path
from typing import Any, BinaryIO

from tracebuilder.runtime.errors import DiskFull, SetupError

MAX_BYTES = 256_000_000
SAVE_AS_UTF8 = 'Save it as UTF-8 text (in a spreadsheet, "CSV UTF-8").'


def is_disk_full(error: BaseException) -> bool:
    # SQLite reports a quota, or no room for its index of the log, as a failed write.
    sqlite_names = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE")
    no_room = isinstance(error, OSError) and error.errno in (ENOSPC, EDQUOT, EFBIG)
    return no_room or getattr(error, "sqlite_errorname", "") in sqlite_names


@contextmanager
def saving(path: Path | str) -> Iterator[None]:
    """Raise `DiskFull`, naming `path`, if the block runs out of disk space."""
    try:
        yield
    except Exception as error:
        if not is_disk_full(error):
            raise
        raise DiskFull(
            f"The disk is full, so {path} cannot be written. Free some space, and run the same "
            "command again: finished work is kept."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file to write, which replaces `path` if the block ends without an error.

    Each writer has a draft of its own, so that two at once cannot publish half of the other's.
    """
    from boltons.fileutils import atomic_save

    with saving(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_save(str(path), part_file=f".{path.name}.{os.urandom(4).hex()}.draft") as file:
            yield file


def write_atomically(path: Path, content: str | bytes) -> None:
    with replacing(path) as file:
        file.write(content.encode(errors="replace") if isinstance(content, str) else content)


def json_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2) + "\n"


def read_unicode(
    path: Path, encoding_of: Callable[[bytes], str] = json.detect_encoding, most: int | None = None
) -> str:
    """Return a file's text, with `\\n` for every line end and no byte-order mark."""
    most = most or MAX_BYTES
    try:
        with path.open("rb") as file:
            data = b"" if (large := path.stat().st_size > most) else file.read(most + 1)
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    if large or len(data) > most:
        raise SetupError(f"{path} is over the limit of {most / 10**6:g} MB. Split or shorten it.")
    try:
        text = re.sub(r"\r+\n|\r", "\n", data.decode(encoding_of(data)))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        problem = "this is not UTF-8, or is cut off"
        raise SetupError(f"{path}, line {line}: {problem}. {SAVE_AS_UTF8}") from error
    # Files joined with `cat` keep a mark at each seam, and DOS tools end a file with Ctrl-Z.
    return re.sub("(?m)^\ufeff+", "", text).rstrip("\x1a")


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Read a JSON object, and raise `SetupError` if its `format` is missing or over `newest`."""
    try:
        value = json.loads(read_unicode(path))
    except json.JSONDecodeError as error:
        raise SetupError(f"{path}, line {error.lineno}: {error.msg}. Mend the JSON.") from error
    version = value.get("format") if isinstance(value, dict) else None
    if not isinstance(version, int):
        raise SetupError(f'{path}, line 1: expected an object with "format": {newest}. Add it.')
    if version > newest:
        raise SetupError(f"{path} has format {version}. Upgrade memeagent to open it.")
    return dict(value)
