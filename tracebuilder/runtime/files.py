"""Reading text files, and writing files that a kill never leaves half done."""

import json
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, BinaryIO, cast

from tracebuilder.runtime.errors import SetupError

MAX_BYTES = 256_000_000
SAVE_AS_UTF8 = 'Save it as UTF-8 text (in a spreadsheet, "CSV UTF-8").'


def replacing(path: Path, draft: str = "draft") -> AbstractContextManager[BinaryIO]:
    """A file that takes the place of `path` once the block has ended well."""
    from boltons.fileutils import atomic_save

    path.parent.mkdir(parents=True, exist_ok=True)
    saver = atomic_save(str(path), part_file=f".{path.name}.{draft}", overwrite_part=True)
    return cast(AbstractContextManager[BinaryIO], saver)


def write_atomically(path: Path, content: str | bytes) -> None:
    with replacing(path) as file:
        file.write(content.encode(errors="replace") if isinstance(content, str) else content)


def json_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2) + "\n"


def read_unicode(path: Path, encoding_of: Callable[[bytes], str] = json.detect_encoding) -> str:
    """A file's text, with `\\n` for every line end and no byte-order mark."""
    try:
        with path.open("rb") as file:
            data = b"" if (large := path.stat().st_size > MAX_BYTES) else file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    if large or len(data) > MAX_BYTES:
        raise SetupError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB. Split it.")
    try:
        text = re.sub(r"\r+\n|\r", "\n", data.decode(encoding_of(data)))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        problem = "this is not UTF-8, or is cut off"
        raise SetupError(f"{path}, line {line}: {problem}. {SAVE_AS_UTF8}") from error
    # Files joined with `cat` keep a mark at each seam, and DOS tools end a file with Ctrl-Z.
    return re.sub("(?m)^\ufeff+", "", text).rstrip("\x1a")


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """A JSON object whose `format` is one that this release can read."""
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
