"""HotpotQA's score: whether an answer's opening holds the right one.

A sentence scores as the bare answer does, and a list of candidates as its first member.
An answer that weighs two choices and then concludes scores as its conclusion.
"""

import re
from collections.abc import Sequence

OPENING_CHARACTERS = 300

_ARTICLE = r"(?i:the |an? )?"
_BETWEEN = rf"(?:[,;]? and |[,;] |,?\n(?:- |\d\. )?){_ARTICLE}"
_NAME = r"[A-Z0-9][\w.'-]*(?: [\w.'-]+){0,4}?"
_AFTER_ALTERNATIVE = re.compile(rf"(?:\bor|/|\n(?:-|\d\.) .*\n(?:-|\d\.)) ?{_ARTICLE}\Z")
_AFTER_ONE = re.compile(rf"{_NAME}{_BETWEEN}\Z")
_AFTER_TWO = re.compile(rf"{_NAME}{_BETWEEN}{_NAME}{_BETWEEN}\Z")
_BEFORE_ONE = re.compile(rf"(?:{_BETWEEN}|,? or ){_NAME}(?:[,;.\n]|\Z)")
_CONCLUSION = re.compile(r"(?:\A|[.\n]) ?(?:Therefore|Thus|So|Hence)\b")


def _pattern(phrase: str) -> str:
    """Return what finds a phrase's words, whatever their case, punctuation and leading article."""
    words = re.findall(r"\w+", re.sub(r"(?i)^(the|an?) (?=\w)", "", phrase))
    return r"(?i:\b" + r"\W+".join(words) + r"\b)"


def _holds(text: str, phrase: str) -> bool:
    return bool(re.search(_pattern(phrase), text))


def _rivals(question: str, reference: str, subjects: Sequence[str]) -> list[str]:
    """Return the wrong choices, where the question offers some."""
    if (word := reference.casefold()) in ("yes", "no"):
        return ["no" if word == "yes" else "yes"]
    names = [re.sub(r" \(.*\)$", "", subject) for subject in subjects]
    others = [name for name in names if not (_holds(name, reference) or _holds(reference, name))]
    is_choice = len(others) < len(names) and _holds(question, reference)
    return [name for name in others if is_choice and _holds(question, name)]


def _plain(answer: str) -> str:
    """Return an answer without emphasis, quotation marks and spare white space."""
    lines = (re.sub(r"^\* ", "- ", " ".join(line.split())) for line in answer.splitlines())
    return re.sub(r'[*"`]', "", "\n".join(filter(None, lines)))


def judged(
    question: str, answer: str, reference: str, subjects: Sequence[str]
) -> tuple[float, str]:
    """Return 1 or 0, and the reason. `subjects` are the titles of the supporting paragraphs."""
    plain, rivals = _plain(answer), _rivals(question, reference, subjects)
    opening = plain[:OPENING_CHARACTERS]
    if rivals and (drawn := _CONCLUSION.search(opening)):  # What comes before it weighs both.
        conclusion = plain[drawn.start() : drawn.start() + OPENING_CHARACTERS]
        if any(_holds(conclusion, choice) for choice in (reference, *rivals)):
            opening = conclusion
    for rival in rivals:  # To name both choices together is to choose neither.
        either = f"(?:{_pattern(rival)}|{_pattern(reference)})"
        opening = re.sub(rf"{either}\W*(?:or|and) {_ARTICLE}{either}", "both", opening)
    if not (right := re.search(_pattern(reference), opening)):
        if _holds(plain[OPENING_CHARACTERS:], reference):
            return 0, f"It comes too late. Only the first {OPENING_CHARACTERS} characters are read."
        return 0, "The right answer is not given."
    before, after = opening[: right.start()], opening[right.end() :]
    if (
        any(_holds(before, rival) for rival in rivals)
        or _AFTER_ALTERNATIVE.search(f"\n{before}")
        or _AFTER_TWO.search(before)
        or (_AFTER_ONE.search(before) and _BEFORE_ONE.match(after))
    ):
        return 0, "Another candidate comes before the right one, and only the first counts."
    return 1, "The answer is right."
