"""Cutting a text into sentences, and into passages that the sentence encoder can read whole."""

import re
import textwrap
from collections.abc import Iterator
from itertools import accumulate, pairwise

import regex
from sentencex import segment

MAX_SIZE = 500
"""The most letters in a passage, about 120 tokens. A CJK character counts as three."""

_WIDE = re.compile(r"[\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff]")


_SAYS_SOMETHING = regex.compile(r"[\p{L}\p{N}\p{Extended_Pictographic}]")
# sentencex lacks Bengali's abbreviations and digits, and the stand-ins that keyboards give a danda.
_DANDA = regex.compile(r"৷|(?<=\p{Bengali} ?)\|")
_NO_END = regex.compile(
    r"(?<=(?<![\p{L}\p{M}])(?:ড|ডা|মো|মোসা|মি|এ|কে|এম|এস|পি|বি|Dr|Mrs?|Ms)|^\s*\d{1,2})\."
    r"|(?<=\d)\.(?=\d)|\p{Cs}"
)


def _sentences(text: str) -> Iterator[str]:
    """Yield the text's sentences with all their white space. A line break always ends one."""
    for line in text.splitlines(keepends=True):
        sizes = map(len, segment("en", _NO_END.sub("_", _DANDA.sub("।", line))))
        yield from (line[start:end] for start, end in pairwise([0, *accumulate(sizes)]))


def split_sentences(text: str) -> list[str]:
    return [sentence.strip() for sentence in _sentences(text) if _SAYS_SOMETHING.search(sentence)]


def split_passages(text: str) -> list[str]:
    """Cut a text into passages of at most `MAX_SIZE`, between sentences where possible."""
    passages = [""]
    for piece in _pieces(text):
        if _size(passages[-1] + piece) > MAX_SIZE:
            passages.append("")
        passages[-1] += piece
    return [" ".join(passage.split()) for passage in passages if passage.strip()]


def _pieces(text: str) -> Iterator[str]:
    for sentence in _sentences(text):
        if _size(sentence) <= MAX_SIZE:
            yield sentence
        else:
            width = MAX_SIZE // 3 if _WIDE.search(sentence) else MAX_SIZE
            yield from textwrap.wrap(sentence, width, drop_whitespace=False, break_on_hyphens=False)


def _size(text: str) -> int:
    return len(text) + 2 * len(_WIDE.findall(text))
