"""One spelling for each word that is commonly written in several ways."""

import unicodedata
from functools import cache, lru_cache
from typing import Any

import regex

_OPTIONAL_MARKS = regex.compile(
    r"(?<=[\p{Greek}\p{Arabic}\p{Hebrew}ـ])\p{Mn}+|ـ"  # Accents, vowel points, hamza, tatweel.
    r"|(?<=\p{Cyrillic})[\u0300\u0301]|(?<=е)\u0308"  # Stress, and ё.
    r"|\u093c"  # The nukta of Devanagari.
)
_KATAKANA = {code: code - 0x60 for code in range(ord("ァ"), ord("ヶ") + 1)}
_LETTERS = str.maketrans(
    {"ı": "i", "ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe", "ँ": "ं"}
    | {"ى": "ي", "ی": "ي", "ک": "ك", "ة": "ه", "ٱ": "ا"}
)
_HAN = regex.compile(r"\p{Han}")


def folded(text: str) -> str:
    """Return the text in one spelling: simplified Chinese, hiragana, and no optional marks."""
    if text.isascii():
        return text
    text = _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFKD", text).casefold())
    return _HAN.sub(lambda han: _simplified(han[0]), text.translate(_KATAKANA | _LETTERS))


@lru_cache(maxsize=20_000)
def _simplified(character: str) -> str:
    """Return a character's simplified form. It gets no context, so a word always folds alike."""
    return str(_converter().convert(character))


@cache
def _converter() -> Any:
    from opencc import OpenCC

    return OpenCC("t2s")
