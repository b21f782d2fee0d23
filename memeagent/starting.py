"""The packaged starting guides, and loading any others."""

import os
from pathlib import Path

from guides import folder as guides_folder
from guides.text import Guides

STARTING_GUIDES = Path(__file__).with_name("starting_guides")


def load_guides(folder: str | os.PathLike[str] | None = None) -> Guides:
    """Read a guides folder, or without one the starting guides that come with memeagent.

    Raises:
        SetupError: The folder cannot be read. The message names the file and the line.
    """
    return guides_folder.load_guides(STARTING_GUIDES if folder is None else folder)
