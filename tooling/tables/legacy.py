"""Telling which code page a file from before Unicode is in.

Statistical detectors misread short tables with confidence. So each reading is checked against
word lists, and one is taken only if it gives real words where the others do not.
"""

import re
from contextlib import suppress
from functools import cache

_WESTERN = "cp1252"
_LANGUAGES = {
    _WESTERN: ("fr", "de", "es", "pt", "it", "sv", "da", "fi", "is"),
    "mac_roman": ("fr", "de", "es", "pt"),
    "cp1250": ("pl", "cs", "hu", "sh"),
    "cp1254": ("tr",),
    "cp1251": ("ru", "uk"),
    "koi8_r": ("ru",),
    "cp1253": ("el",),
    "cp1255": ("he",),
    "cp1256": ("ar",),
    "gb18030": ("zh",),
    "cp950": ("zh",),
    "cp932": ("ja",),
    "euc_jp": ("ja",),
    "cp949": ("ko",),
}
_JUDGED_BY_CHARACTER = ("zh", "ja", "ko")
_SAMPLE_CHARACTERS = 200_000
_LEAST_KNOWN = 0.6
_LEAST_LEAD = 0.2
_FEWEST_LETTERS = 6


def legacy_encoding(data: bytes) -> str | None:
    """The encoding of bytes that are not UTF-8, or `None` if it would be a guess."""
    samples = {}
    for encoding in _LANGUAGES:
        with suppress(UnicodeDecodeError):
            lines = (line for line in data.decode(encoding).split("\n") if not line.isascii())
            samples[encoding] = "\n".join(lines)[:_SAMPLE_CHARACTERS]
    scores = {
        encoding: max(_known_share(sample, language) for language in _LANGUAGES[encoding])
        for encoding, sample in samples.items()
    }
    if not scores:
        return None
    best = max(scores, key=lambda encoding: scores[encoding])
    # Curly quotes and names are in no word list, so the commonest encoding needs only
    # to look right and to have no rival that makes sense.
    western = _WESTERN in samples and _looks_western(samples[_WESTERN])
    if western and (scores[best] <= scores[_WESTERN] or scores[best] < _LEAST_KNOWN):
        return _WESTERN
    rivals = [score for encoding, score in scores.items() if samples[encoding] != samples[best]]
    if scores[best] >= _LEAST_KNOWN and scores[best] - max(rivals, default=0) >= _LEAST_LEAD:
        return best
    return None


def _known_share(text: str, language: str) -> float:
    """The share of the text's non-ASCII letters that stand in common words of the language."""
    by_character = language in _JUDGED_BY_CHARACTER
    known = total = 0
    pieces = re.findall(r"[^\W\d_]" if by_character else r"[^\W\d_]+", text)
    for piece in pieces:
        if letters := sum(not char.isascii() for char in piece):
            total += letters
            cased = piece.isupper() or piece[1:] == piece[1:].lower()
            long_enough = by_character or len(piece) > 1
            known += letters * (cased and long_enough and piece.casefold() in _vocabulary(language))
    # A handful of bytes spells something in most scripts. Accents have a whole word around them.
    accents = not by_character and any(re.search("[a-z][^ -~]|[^ -~][a-z]", p) for p in pieces)
    return known / total if total >= (1 if accents else _FEWEST_LETTERS) else 0


@cache
def _vocabulary(language: str) -> frozenset[str]:
    from wordfreq import top_n_list

    if language in _JUDGED_BY_CHARACTER:
        return frozenset("".join(top_n_list(language, 2000, "small")))
    return frozenset(top_n_list(language, 30_000, "small"))


def _looks_western(text: str) -> bool:
    """Whether accents and punctuation fall where Western languages put them."""
    for run in re.finditer(r"[^\x00-\x7f]+", text):
        if sum(char.isalpha() for char in run[0]) > 2 or len(set(run[0])) > 4:
            return False
        for at in range(*run.span()):
            before, char, after = text[at - 1 : at], text[at], text[at + 1 : at + 2]
            inside_word = before.isalpha() and after.isalpha()
            if inside_word and not char.isalpha() and char not in "’‘´–—…·\xa0\xad":
                return False
            if (char.isupper() and before.islower()) or char in "¤¦¨¬¯¸ƒˆ˜":
                return False
            # Accents with no plain letter beside them are more likely one East Asian character.
            if (
                len(run[0]) > 1
                and char.isalpha()
                and not re.search("[A-Za-z]", text[max(run.start() - 1, 0) : run.end() + 1])
            ):
                return False
    return True
