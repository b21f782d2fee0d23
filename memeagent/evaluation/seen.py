"""Telling which examples some guides were learned from, by marks that `guides.json` keeps.

Guides are shared, so a mark is made from a picture or a question alone, never from an answer, and
is too short to rebuild either from.
"""

import hashlib
import json
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from guides.format import Guides
from tracebuilder.traces import Task

log = logging.getLogger(__name__)

Json = dict[str, Any]

LEARNED_FROM = "learned_from"
"""The field of `guides.json` that holds the marks."""

_SIDE = 48
_BITS = 256
_MOST_DIFFERING_BITS = 8
"""A resized JPEG copy differs in up to 7 bits, and another meme as a rule in over 30."""
_CHANCE = 10_000
"""One in this many other questions matches a mark, so trying all questions singles out none."""


@dataclass(frozen=True)
class Marks:
    """The marks of the examples that guides were learned from or validated on."""

    pictures: frozenset[str] = frozenset()
    questions: frozenset[str] = frozenset()

    @classmethod
    def of_pictures(cls, pictures: Iterable[Image.Image]) -> Self:
        return cls(pictures=frozenset(f"{_picture_bits(picture):064x}" for picture in pictures))

    @classmethod
    def of_questions(cls, tasks: Sequence[Task]) -> Self:
        length = math.ceil(math.log(_CHANCE * max(1, len(tasks)), 16))
        return cls(questions=frozenset(question_digest(task)[:length] for task in tasks))

    @classmethod
    def of_guides(cls, *guides: Guides | None) -> Self:
        """Return the marks that these guides hold. Those that a person wrote hold none."""

        def stored(kind: str) -> frozenset[str]:
            tables = (one.about.get(LEARNED_FROM) for one in guides if one)
            lists = (table.get(kind) for table in tables if isinstance(table, dict))
            marks = (mark for found in lists if isinstance(found, list) for mark in found)
            return frozenset(mark for mark in marks if _is_hexadecimal(mark))

        return cls(stored("pictures"), stored("questions"))

    def __or__(self, other: "Marks") -> "Marks":
        return Marks(self.pictures | other.pictures, self.questions | other.questions)

    def as_json(self) -> dict[str, list[str]]:
        return {kind: sorted(marks) for kind, marks in vars(self).items() if marks}

    def has_picture(self, load: Callable[[], Image.Image]) -> bool:
        """Whether a picture is marked, even if it has been resized or encoded again since."""
        own = _picture_bits(load()) if self.pictures else 0
        distances = ((own ^ int(mark, 16)).bit_count() for mark in self.pictures)
        return any(distance <= _MOST_DIFFERING_BITS for distance in distances)

    def has_question(self, task: Task) -> bool:
        own = question_digest(task)
        return any(own[:length] in self.questions for length in range(1, len(own) + 1))


def question_digest(task: Task) -> str:
    """Return a digest of a task's content that ignores its id, letter case and spacing."""
    blocks = [
        " ".join(str(block["text"]).casefold().split()) if "text" in block else block
        for block in task.content
    ]
    return hashlib.sha256(json.dumps(blocks, sort_keys=True).encode()).hexdigest()


def report_apart(
    rows: Sequence[Json], seen: Sequence[bool], figures: Callable[[Sequence[Json]], Json]
) -> Json:
    """Note in each row whether it was learned from. If any was, return both kinds' figures."""
    for row, is_seen in zip(rows, seen, strict=True):
        row["seen"] = is_seen
    if not any(seen):
        return {}
    return {
        "unseen": figures([row for row in rows if not row["seen"]]),
        "seen": figures([row for row in rows if row["seen"]]),
    }


def warn_of_seen(seen: Sequence[bool]) -> None:
    if any(seen):
        rest = "Evaluate on other data" if all(seen) else "Go by the figures for the unseen ones"
        log.warning(
            "The guides were learned from %d of these %d examples, whose scores are optimistic "
            "and are reported apart. %s.",
            *(sum(seen), len(seen), rest),
        )


def _is_hexadecimal(mark: object) -> bool:
    return isinstance(mark, str) and bool(mark) and not mark.strip("0123456789abcdef")


def _picture_bits(picture: Image.Image) -> int:
    """Return on which side of some fixed planes a picture's detail lies, as one bit for each."""
    small = picture.convert("L").convert("F").resize((_SIDE, _SIDE), Image.Resampling.LANCZOS)
    # Without its broad shades, a template counts for less than the captions on it.
    blurred = small.reduce(4).resize(small.size, Image.Resampling.BILINEAR)
    detail = np.asarray(small) - np.asarray(blurred)
    return int.from_bytes(np.packbits(_planes() @ detail.ravel() > 0).tobytes())


@cache
def _planes() -> NDArray[np.float64]:
    """Return random signs. They come from a hash, since stored marks need the same for ever."""
    stream = hashlib.shake_128(b"memeagent marks").digest(_BITS * _SIDE * _SIDE // 8)
    return np.unpackbits(np.frombuffer(stream, np.uint8)).reshape(_BITS, -1) * 2.0 - 1
