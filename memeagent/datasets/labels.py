"""Reading labels, as data sets spell them, as yes or no to one question."""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

_PLAIN = dict.fromkeys(("1", "true", "yes", "positive"), 1) | dict.fromkeys(
    ("0", "false", "no", "negative", "harmless", "benign", "none"), 0
)
_NEGATION = re.compile(r"^(?:not|non|no)[\s_-]*(?=\w{3})")
_DEGREE = re.compile(
    r"^(?:very|somewhat|partially|slight(?:ly)?|mild(?:ly)?|moderate(?:ly)?|highly|extremely)"
    r"(?:[\s_-]+|$)"
)
_NUMBERED = re.compile(r"\d+\s*[(:.-]\s*([^\d()]+)\)?")
_DOUBT = re.compile(r"sure|unknown|unclear|undecided|maybe|ambiguous|skip|other|neutral|label")
_MOST_GRADES = 4


class Question(NamedTuple):
    """A yes-or-no question about memes, such as whether they are hateful, that labels answer."""

    is_named: Callable[[str], bool]
    """Whether a word names the task, as `hate` and `hateful` name hatefulness."""
    has_name: bool = True
    """Whether the task has a name. A user's own policy has none.

    Such a policy accepts any task's words as labels, but no column is named for it.
    """

    def names(self, column: str) -> bool:
        """Whether a column is named for the task."""
        return self.has_name and any(map(self.is_named, column.split("_")))

    def answer(self, label: str) -> int | None:
        """Return 1 if the label means yes, 0 if it means no, and `None` if it says neither."""
        if numbered := _NUMBERED.fullmatch(label):  # As in `2(moderately)`.
            label = numbered[1].strip()
        if label in _PLAIN:
            return _PLAIN[label]
        word = _DEGREE.sub("", _NEGATION.sub("", label))
        # A degree alone, such as `slightly`, leaves no word.
        if not label or (word and not self.is_named(word)):
            return None
        return 0 if _NEGATION.match(label) else 1

    def grades(self, labels: Collection[str]) -> set[str]:
        """Return the unknown labels that mean yes because they stand beside a `not_…` label.

        `labels` are those of a column that is named for the task. Beside `not_sarcastic`, for
        example, `general` and `twisted_meaning` are kinds of sarcasm.
        """
        others = {label for label in labels if self.answer(label) is None}
        negated = any(_NEGATION.match(label) and self.answer(label) == 0 for label in labels)
        if not negated or len(others) > _MOST_GRADES:
            return set()
        words = (label for label in others if re.fullmatch(r"[a-z _-]+", label))
        return {word for word in words if not (_NEGATION.match(word) or _DOUBT.search(word))}
