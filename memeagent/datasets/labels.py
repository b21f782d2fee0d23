"""Reading labels, as data sets spell them, as yes or no to one question."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tracebuilder.runtime.errors import SetupError

SAY_WHICH = "Say what the labels mean with --column yes=LABEL and --column no=LABEL."

_TRUTHS = dict.fromkeys(("1", "true", "yes", "positive"), 1) | dict.fromkeys(
    ("0", "false", "no", "negative", "none"), 0
)
"""Labels that only affirm or deny their column's name."""
_INNOCENT = frozenset({"harmless", "benign", "safe"})
_DENIALS = frozenset(
    {"not", "non", "without", "free", "ok", "okay", "clean", "acceptable", "allowed", "approved"}
)
"""Words in a column's name that may turn its labels round."""
_NEGATION = re.compile(r"^(?:not|non|no|un|in)[\s_-]*(?=\w{3})")
_DEGREE = re.compile(
    r"^(?:very|somewhat|partially|little|slight(?:ly)?|mild(?:ly)?|moderate(?:ly)?|highly"
    r"|extremely)(?:[\s_-]+|$)"
)
_NUMBERED = re.compile(r"\d+\s*[(:.-]\s*([^\d()]+)\)?")
_OVER_ONE = re.compile(r"[2-9]|[1-9]\d+")
_MEMOTION = {
    "sarcasm": ("general", "twisted_meaning", "very_twisted"),
    "humour": ("hilarious",),
    "offensive": ("hateful_offensive",),
}
"""The further labels that mean yes in each of Memotion's columns."""


class Question(NamedTuple):
    """A yes-or-no question about memes, such as whether they are hateful, that labels answer."""

    is_named: Callable[[str], bool]
    """Whether a word names the task, as `hate` and `hateful` name hatefulness."""
    has_name: bool = True
    """Whether the task has a name. A user's own policy has none.

    Such a policy accepts any task's words as labels, but no column is named for it.
    """

    def names(self, word: str) -> bool:
        """Whether a word of a column's name is the task's, as it stands or negated."""
        return self.has_name and (self.is_named(word) or self.is_named(_NEGATION.sub("", word)))

    def answer(self, label: str) -> int | None:
        """Return 1 if the label means yes, 0 if it means no, and `None` if it says neither."""
        if numbered := _NUMBERED.fullmatch(label):  # As in `2(moderately)`.
            label = numbered[1].strip()
        if label in _TRUTHS or label in _INNOCENT:
            return _TRUTHS.get(label, 0)
        word = _DEGREE.sub("", _NEGATION.sub("", label))
        # A degree alone, such as `slightly`, leaves no word.
        if not label or (word and not self.is_named(word)):
            return None
        return 0 if _NEGATION.match(label) else 1


class LabelColumn(NamedTuple):
    """What the labels in one column mean."""

    question: Question
    subject: str
    """The column's name without words such as `gold` and `is`."""
    stated: Mapping[str, int]
    """The answer that the user gave for each label. If there are any, no other label counts."""

    @property
    def one_means(self) -> int | None:
        """The answer that a 1 gives, or `None` if the name says more than the task or its opposite.

        It is 1 under `label` and `hateful`, and 0 under `not_hateful`.
        """
        if self.subject in _TRUTHS or _DEGREE.match(self.subject):
            return None
        return self.question.answer(self.subject) if self.subject else 1

    @property
    def is_negated(self) -> bool:
        return not self.stated and self.one_means == 0

    def plain(self, label: str) -> str:
        """Return a label that means the same without its column's name."""
        if self.stated:
            if label not in self.stated and self.question.answer(label) is not None:
                return f"{label} (not named by --column yes or no)"
            return str(self.stated.get(label, label))
        if self.is_negated and label in _TRUTHS:
            return str(1 - _TRUTHS[label])
        if self.question.names(self.subject) and label in _MEMOTION.get(self.subject, ()):
            return "1"
        return label

    def check(self, label: str, where: str) -> None:
        """Raise `SetupError` if this label shows that 1 need not mean yes."""
        if self.stated:
            return
        if _OVER_ONE.fullmatch(label):
            raise SetupError(
                f"{where}: beside the label {label}, 1 and 0 could be any two classes or grades. "
                f"{SAY_WHICH} Both can be repeated."
            )
        words = self.subject.split("_")
        is_denied = any(word in _DENIALS or self.question.answer(word) == 0 for word in words)
        if label in _TRUTHS and is_denied and self.one_means is None:
            raise SetupError(
                f"{where}: under {self.subject!r}, {label} could mean yes or no. {SAY_WHICH}"
            )
