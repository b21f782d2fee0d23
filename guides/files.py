"""Writing and reading the small files that a kill must never leave half done."""

import json
import os
from pathlib import Path
from typing import Any

from tracebuilder.errors import SetupError


def write_atomically(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    with draft.open("wb") as file:
        file.write(content.encode(errors="replace") if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def json_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2) + "\n"


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}.") from error
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SetupError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise SetupError(f"{path}, line {line}: there is a NUL here. Save it as plain UTF-8 text.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """A JSON object whose `format` is one that this release can read."""
    try:
        value = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise SetupError(f"{path}, line {error.lineno}: {error.msg}. Mend the JSON.") from error
    version = value.get("format") if isinstance(value, dict) else None
    if not isinstance(version, int):
        raise SetupError(f'{path}, line 1: expected an object with "format": {newest}. Add it.')
    if version > newest:
        raise SetupError(f"{path} has format {version}. Upgrade memeagent to open it.")
    return dict(value)
