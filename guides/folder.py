"""The guides folder: `shared.md`, `tools/<tool>.md` and `guides.json`."""

import json
import logging
import os
from dataclasses import replace
from pathlib import Path

from guides.files import json_text, read_text, read_versioned, write_atomically
from guides.text import SHARED, Guides, from_files, to_files
from tracebuilder.errors import SetupError

log = logging.getLogger(__name__)

FORMAT = 1
ABOUT = "guides.json"
DEMONSTRATIONS = "demonstrations.json"
_PENDING = ".pending.json"
"""The whole of a save, written before any file is replaced and removed after the last."""


def holds_guides(folder: Path) -> bool:
    return (folder / SHARED).is_file() or (folder / _PENDING).is_file()


def load_guides(folder: str | os.PathLike[str]) -> Guides:
    """Read a guides folder. `guides.json` may be missing from one that was written by hand.

    Raises:
        SetupError: The folder cannot be read. The message names the file and the line.
    """
    folder = Path(folder).expanduser()
    if (folder / _PENDING).is_file():
        files = read_versioned(folder / _PENDING, FORMAT)["files"]
        about = json.loads(files[ABOUT])
        log.warning(
            "A save to %s has not finished, so its guides are read from %s and edits to the other "
            "files do not count. If the run was killed, resume it.",
            folder,
            _PENDING,
        )
    elif (folder / SHARED).is_file():
        about = read_versioned(folder / ABOUT, FORMAT) if (folder / ABOUT).exists() else {}
        files = {name: read_text(folder / name) for name in (SHARED, *_tool_files(folder))}
    elif (folder / DEMONSTRATIONS).is_file():
        raise SetupError(
            f"{folder} holds demonstrations, not guides. They contain reference answers, so they "
            "cannot be shown or exported. Use them with: eval --method icl --demonstrations"
        )
    else:
        cause = f"has no {SHARED}" if folder.is_dir() else "is not a folder"
        raise SetupError(f"{folder} {cause}. Give the folder that `adapt --out` wrote.")
    about.pop("format", None)
    return replace(from_files(files, str(folder)), about=about)


def save_guides(guides: Guides, folder: Path) -> None:
    """Replace the guides in a folder, all or nothing. Other files in it are left alone."""
    files = {**to_files(guides), ABOUT: json_text({"format": FORMAT, **guides.about})}
    write_atomically(folder / _PENDING, json_text({"format": FORMAT, "files": files}))
    for name, text in files.items():
        write_atomically(folder / name, text)
    for name in set(_tool_files(folder)) - files.keys():
        (folder / name).unlink()
    (folder / _PENDING).unlink()


def _tool_files(folder: Path) -> list[str]:
    paths = sorted(folder.glob("tools/*.md"))
    return [f"tools/{path.name}" for path in paths if not path.name.startswith(".")]
