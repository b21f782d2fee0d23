"""Cutting a text into passages that the sentence encoder can read whole."""

import re
import textwrap
from collections.abc import Iterator

MAX_SIZE = 500
"""About 120 tokens. A Chinese, Japanese or Korean character counts as three letters."""

_WIDE = re.compile(r"[\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff]")
_SENTENCE_END = re.compile(r"(?<=[^A-Z][.!?] )|(?<=[。！？；।॥\n])")


def split_passages(text: str) -> list[str]:
    """Runs of whole sentences, which together hold every word of the text."""
    passages = [""]
    for piece in _pieces(text):
        if _size(passages[-1] + piece) > MAX_SIZE:
            passages.append("")
        passages[-1] += piece
    return [" ".join(passage.split()) for passage in passages if passage.strip()]


def _pieces(text: str) -> Iterator[str]:
    for sentence in _SENTENCE_END.split(text):
        if _size(sentence) <= MAX_SIZE:
            yield sentence
        else:
            width = MAX_SIZE // 3 if _WIDE.search(sentence) else MAX_SIZE
            yield from textwrap.wrap(sentence, width, drop_whitespace=False, break_on_hyphens=False)


def _size(text: str) -> int:
    return len(text) + 2 * len(_WIDE.findall(text))
