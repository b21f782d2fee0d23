"""Checking that a quote really comes from a text."""

from collections.abc import Iterable

from tracebuilder.words import plain

_SHORTEST_QUOTE = 6
"""In UTF-8 bytes of letters: one short word, or two Chinese characters."""


def is_telling(quote: str, titles: Iterable[str] = ()) -> bool:
    """Whether a quote is long enough to show anything. A whole title may be shorter."""
    letters = _letters(quote)
    return len(letters.encode()) >= _SHORTEST_QUOTE or letters in {*map(_letters, titles)} - {""}


def is_quoted_from(quote: str, text: str) -> bool:
    """Whether the text has the quote's letters in one span, whatever the case and punctuation."""
    return _letters(quote) in _letters(text)


def _letters(text: str) -> str:
    return "".join(character for character in plain(text).casefold() if character.isalnum())
