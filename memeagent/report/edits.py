"""Edits as a reader sees them."""

import re
from difflib import SequenceMatcher

from guides.history import Fate
from tracebuilder.words import HAN

FATES: dict[Fate, tuple[str, str]] = {
    "kept": ("Kept", "good"),
    "gate": ("Lost at the gate", "warn"),
    "pending": ("Not yet validated", "plain"),
    "leak": ("Refused as a leak", "bad"),
    "budget": ("Over the size budget", "warn"),
    "duplicate": ("Duplicate", "plain"),
    "no change": ("No change", "plain"),
    "failed": ("Curator failed", "bad"),
}
"""Each fate's label and tone."""

Pieces = list[tuple[str, bool]]
"""A text in pieces, each with whether the other side lacks it."""

_WORD = re.compile(rf"[^\W{HAN}]+\s*|.\s*", re.S)


def word_diff(old: str, new: str) -> tuple[Pieces, Pieces]:
    before, after = _WORD.findall(old), _WORD.findall(new)
    first, second = ([word.strip() for word in words] for words in (before, after))
    changes = SequenceMatcher(None, first, second, autojunk=False).get_opcodes()
    return (
        [("".join(before[i:j]), tag != "equal") for tag, i, j, _, _ in changes if i < j],
        [("".join(after[i:j]), tag != "equal") for tag, _, _, i, j in changes if i < j],
    )
