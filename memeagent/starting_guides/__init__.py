"""The packaged starting guides, and loading any others."""

import os
from functools import cache
from pathlib import Path

from guides import format as guides_folder
from guides.format import Guides

STARTING_GUIDES = Path(__file__).parent


def load_guides(folder: str | os.PathLike[str] | None = None) -> Guides:
    """Read a guides folder, or without one the starting guides that come with memeagent.

    Raises:
        SetupError: The folder cannot be read. The message names the file and the line.
    """
    guides = guides_folder.load_guides(STARTING_GUIDES if folder is None else folder)
    return guides_folder.named_for(guides, [path.stem for path in STARTING_GUIDES.glob("tools/*")])


@cache
def starting_rules() -> frozenset[str]:
    guides = guides_folder.by_file(load_guides()).values()
    return frozenset(rule for guide in guides for _, rule in guide.rules)
