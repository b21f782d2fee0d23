"""Where downloaded tables lie, and which files such a stranger's table may name."""

import os
from pathlib import Path

from platformdirs import user_cache_path

from tracebuilder.runtime.errors import SetupError


def cache_folder(name: str) -> Path:
    return user_cache_path("memeagent", appauthor=False) / name


def _snapshot_of(path: Path) -> Path | None:
    """Return the folder of a data set in Hugging Face's cache, if the path is in one."""
    for folder in (path, *path.parents):
        if folder.parent.name == "snapshots" and folder.parent.parent.name.startswith("datasets--"):
            return folder
    return None


def address_of(path: Path) -> str | None:
    """Return the address of a file from Hugging Face, which is the same in every revision."""
    if not (snapshot := _snapshot_of(path)):
        return None
    data_set = snapshot.parent.parent.name.replace("--", "/")
    return "/".join([f"hf://{data_set}", *path.relative_to(snapshot).parts])


def check_may_name(folder: Path, picture: Path) -> None:
    """Raise `SetupError` if a downloaded table in `folder` names one of the user's own files."""
    root = folder if folder.parent == cache_folder("tables") else _snapshot_of(folder)
    place = Path(os.path.normpath(picture))
    if root and not (place.is_relative_to(root) or place.parent == cache_folder("pictures")):
        raise SetupError(
            f"the picture {picture.name[:200]!r} lies outside the downloaded data set, "
            "so it is not read."
        )
