"""The packaged starting guides, and loading any others."""

import os
from functools import cache
from pathlib import Path

from guides import format as guides_folder
from guides.format import Guides

STARTING_GUIDES = Path(__file__).parent
FORMER_STARTING_GUIDES = (
    {
        "shared.md": "a3c22b19d527486a",
        "tools/crop.md": "55223196c1fe6bf6",
        "tools/image_search.md": "9d973302556f337f",
        "tools/text_search.md": "add8df7936dba3bc",
    },
)
"""The packaged guides of each earlier release, as its runs recorded them in `run.json`."""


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
