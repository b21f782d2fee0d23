"""The words of a text as the keyword index holds them, in any script.

SQLite's own tokenizers cut Bengali at every vowel sign and take a Chinese sentence for one word,
so it is handed finished terms. They are stored: changing them changes the library's format.
"""

import threading
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

import regex

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_TOKEN = regex.compile(
    rf"(?V1)(?P<unspaced>{_UNSPACED}+)|[[\p{{L}}\p{{M}}\p{{N}}]--{_UNSPACED}]+"
    r"|\p{Extended_Pictographic}"
)
# Joiners and variation selectors change only how a word is drawn, and are typed inconsistently.
_IGNORED = regex.compile(
    r"(?V1)[\p{Default_Ignorable_Code_Point}--\u200b]|(?<=\p{Latin})\p{M}+"
    r"|(?<=\w)['’]s\b|(?<=\w)['’](?=\w)"
)
_DIGIT = regex.compile(r"(?V1)[\d--0-9]")
_BENGALI = regex.compile(r"\p{Bengali}")
# Classifiers and plurals, then case endings, in decomposed form. At least two letters stay.
_BENGALI_ENDING = regex.compile(
    unicodedata.normalize(
        "NFKD",
        r"(?<=\p{L}\p{M}*\p{L}\p{M}*)"
        r"(?:(?:গুলো|গুলি|গুলা|টি|টা)(?:কে|তে|র|য়)?|দেরকে|দের|েরা|রা|য়ের|ের|কে|তে|য়ে|ে|(?<=\p{M})(?:র|য়))$",
    )
)
_stemmer_lock = threading.Lock()


def terms(text: str) -> list[str]:
    """Stemmed words. Scripts written without spaces give each character and each pair."""
    text = unicodedata.normalize("NFKD", text).casefold()
    text = _IGNORED.sub("", text.replace("ত\u09cd\u200d", "ৎ"))
    text = _DIGIT.sub(lambda digit: str(unicodedata.digit(digit[0], 0)), text)
    found: list[str] = []
    for token in _TOKEN.finditer(unicodedata.normalize("NFC", text)):
        found.extend(_characters_and_pairs(token[0]) if token["unspaced"] else [_stem(token[0])])
    return found


def _characters_and_pairs(run: str) -> Iterator[str]:
    characters = regex.findall(r"\X", run)
    yield from characters
    yield from map(str.__add__, characters, characters[1:])


@lru_cache(maxsize=100_000)
def _stem(word: str) -> str:
    if word.isascii():
        with _stemmer_lock:
            return str(_english_stemmer().stemWord(word))
    if _BENGALI.match(word):
        word = unicodedata.normalize("NFKD", word)
        # Twice, so that a name that ends like a suffix (পেপে) meets its inflected forms (পেপেকে).
        return _BENGALI_ENDING.sub("", _BENGALI_ENDING.sub("", word))
    return word


@cache
def _english_stemmer() -> Any:
    import snowballstemmer

    return snowballstemmer.stemmer("english")
