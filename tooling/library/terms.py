"""The words of a text as the keyword index holds them, in any script.

SQLite's own tokenizers cut Bengali at every vowel sign and take a Chinese sentence for one word,
so it is handed finished terms. They are stored: changing them changes the library's format.
"""

import threading
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import pairwise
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
_HAN = regex.compile(r"\p{Han}+")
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
_STOP_WORDS = """
    a about an and are as at be been but by did do does for from had has have he her him his how i
    if in into is it its me my of on or our she so that the their them then there these they this
    those to was we were what when where which who whom why will with would you your
    meme memes mean means meaning origin explain explained
    的 了 是 在 和 与 也 就 都 吗 呢 吧 啊 个 这 那 有 我 你 他 她 它 谁 什么 怎么 为什么 这个 那个
    一个 意思 梗 表情 包 出处
    এই ওই সেই এর ও এবং আর কি কী কে কেন কোন একটি একটা না যে সে হয় থেকে জন্য মিম মানে অর্থ
"""


def terms(text: str) -> list[str]:
    """Return a text's stemmed words. Scripts without spaces give each character and each pair."""
    found: list[str] = []
    for token in _tokens(text):
        if token["unspaced"]:
            found += _characters(token[0]) + _pairs(token[0])
        else:
            found.append(_stem(token[0]))
    return found


def query_terms(text: str) -> list[str]:
    """Return a query's distinct terms, without stop words unless it has nothing else.

    Each of them is also among the query's `terms`.
    """
    words: list[str] = []
    for token in _tokens(text):
        # Cutting Chinese into words first leaves out the pairs that straddle two of them.
        words += _chinese_words(token[0]) if _HAN.fullmatch(token[0]) else [token[0]]
    found: list[str] = []
    for word in [word for word in words if word not in _stop_words()] or words:
        found += (_pairs(word) or [word]) if regex.match(_UNSPACED, word) else [_stem(word)]
    return list(dict.fromkeys(found))


def _tokens(text: str) -> Iterator[regex.Match[str]]:
    text = unicodedata.normalize("NFKD", text).casefold()
    text = _IGNORED.sub("", text.replace("ত\u09cd\u200d", "ৎ"))
    text = _DIGIT.sub(lambda digit: str(unicodedata.digit(digit[0], 0)), text)
    return _TOKEN.finditer(unicodedata.normalize("NFC", text))


def _characters(run: str) -> list[str]:
    return list(regex.findall(r"\X", run))


def _pairs(run: str) -> list[str]:
    return [first + second for first, second in pairwise(_characters(run))]


def _chinese_words(run: str) -> list[str]:
    import rjieba

    return list(rjieba.cut(run))


@cache
def _stop_words() -> frozenset[str]:
    return frozenset(token[0] for token in _tokens(_STOP_WORDS))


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
