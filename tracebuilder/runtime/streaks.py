"""Telling a service that has stopped working from one that failed on a single item."""

from collections.abc import Hashable
from dataclasses import dataclass, field

OUTAGES_IN_A_ROW = 3
"""A model or a tool is down once it has had outages on this many items in a row."""
FAILURES_IN_A_ROW = 5
"""The same limit for other failures, which are more often the fault of one item."""


@dataclass
class Streak:
    """The failures since the last success."""

    limit: int
    items: list[Hashable] = field(default_factory=list)
    """What has failed, such as examples. An item that failed twice counts once."""
    keys: list[str] = field(default_factory=list)
    """Where the journal has those failures, so that a later run can be made to try them again."""

    def add(self, item: Hashable = None, key: str | None = None) -> None:
        """Note a failure. Without an item, it counts as the failure of a new one."""
        self.items.append(object() if item is None else item)
        if key:
            self.keys.append(key)

    def clear(self) -> None:
        self.items.clear()
        self.keys.clear()

    @property
    def is_too_long(self) -> bool:
        return len(set(self.items)) >= self.limit
