"""Saving a run's guides in a folder that a person may edit at any time."""

import logging
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from guides.format import (
    Guide,
    Guides,
    by_file,
    guide_of,
    holds_guides,
    load_guides,
    save_guides,
    texts_in,
    to_files,
    tool_of,
    with_guide,
)
from guides.run.folder import digest, run_folder_of

log = logging.getLogger(__name__)


@dataclass
class GuidesFolder:
    """The folder of a run's guides. A save keeps a person's pins, and copies their other edits."""

    path: Path
    _written: set[tuple[str, str]] = field(default_factory=set)
    """The name and text of each file that the run has made, and so can make again."""

    def expect(self, versions: Iterable[Mapping[str, str]]) -> None:
        """Note versions of the guides that the run's history holds, and that need no copy."""
        self._written.update(file for files in versions for file in files.items())

    def save(self, guides: Guides, earlier_start: Guides | None = None) -> None:
        """Replace the folder's guides, but for the rules that are pinned there.

        Pins that the folder has from `earlier_start`, the start of another run, are not kept.

        Raises:
            SetupError: The guides in the folder cannot be read. They are left as they are.
        """
        if holds_guides(self.path):
            guides = _with_pins(guides, load_guides(self.path), earlier_start or Guides())
        self.expect([to_files(guides)])
        found = texts_in(self.path)
        if not self._written.issuperset(found.items()):
            backup = run_folder_of(self.path) / f"replaced-{digest(found)[:8]}"
            ignore = shutil.ignore_patterns(".git")
            shutil.copytree(self.path, backup, dirs_exist_ok=True, ignore=ignore)
            log.warning("%s already holds other guides. A copy is kept in %s.", self.path, backup)
        save_guides(guides, self.path)


def _with_pins(guides: Guides, pinning: Guides, dropped: Guides) -> Guides:
    """Return the guides with each rule that is pinned in `pinning` and not in `dropped`."""
    for file, theirs in by_file(pinning).items():
        tool = tool_of(file)
        if not (pins := theirs.pinned - guide_of(dropped, tool).pinned):
            continue
        ours = guide_of(guides, tool)
        sections, missing = dict(ours.sections), pins - {rule for _, rule in ours.rules}
        for section, rule in theirs.rules:
            if rule in missing:
                sections[section] = (*sections.get(section, ()), rule)
        guides = with_guide(guides, tool, Guide(sections, ours.pinned | pins))
    return guides
