"""Cleaning text and cutting it into sentences, without harm to Bengali."""

import html
import unicodedata

import regex

_URL = regex.compile(r"(?i)\b(?:https?://|www\.)[!-~]+")
_MARKUP = regex.compile(r"(?i)</?(?:a|b|br|div|em|i|p|span|strong|u)(?: [^<>]*)?/?>|\x1b\[[\d;]*m")
_ENTITY = regex.compile(r"&#?\w{1,8};")
# The two joiners stay: they choose how a Bengali conjunct is written, and hold emoji together.
_INVISIBLE = regex.compile(r"(?V1)[[\p{Cf}\p{Cc}\p{Cs}]--[\u200b-\u200d\s]]")
_SPACE = regex.compile(r"[\s\u200b]+")
_SAYS_SOMETHING = regex.compile(r"[\p{L}\p{N}\p{Extended_Pictographic}]")
_CLOSING = r"""["'”’»)\]」』）]*+"""
# Keyboards without a danda give the currency sign ৷ or a bar for it.
_END = regex.compile(
    r"(?:[।॥৷。！？]|(?<=\p{Bengali} ?)[|?!])[।॥৷。！？|?!]*+"
    r"""(?:[”’»)\]」』）]|["'](?!\w))*+"""
    rf"|(?<![.!?])[.!?]++{_CLOSING}(?:\[\d+\])*+(?=\s)"
)
_ABBREVIATION = regex.compile(
    r"(?V1)(?<![\p{L}\p{M}\p{N}'’])(?:\p{Lu}|(?:\p{L}\.)+\p{L}|v|vs"
    r"|Mr|Mrs|Ms|Dr|Prof|St|Mt|Jr|Sr|Gen|Gov|Sen|Rep|Lt|Col|Sgt|Rev|Jan|Feb|Aug|Sept|Oct|Nov|Dec"
    r"|ড|ডা|মো|মোসা|মি|এ|কে|এম|এস|পি|বি)\.$"
    r"|^\s*\d{1,2}\.$"
)
_LOWER_CASE_NEXT = regex.compile(r"\s+\p{Ll}")


def clean(text: str) -> str:
    """One line without links, markup or invisibles. Vowel signs, joiners and dandas stay."""
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), _MARKUP.sub(" ", text))
    text = _URL.sub(" ", _INVISIBLE.sub("", text))
    return unicodedata.normalize("NFC", _SPACE.sub(" ", text)).strip()


def split_sentences(passage: str) -> list[str]:
    """The sentences as they are written. A line break always ends one."""
    sentences = []
    for line in passage.splitlines():
        start = 0
        for end in _END.finditer(line):
            if not _goes_on(line, start, end):
                sentences.append(line[start : end.end()])
                start = end.end()
        sentences.append(line[start:])
    return [sentence.strip() for sentence in sentences if _SAYS_SOMETHING.search(sentence)]


def _goes_on(line: str, start: int, end: "regex.Match[str]") -> bool:
    if _ABBREVIATION.search(line[max(start, end.end() - 20) : end.end()]):
        return True
    # A small letter means nothing where a sentence did not begin with a capital either.
    capitalised = line[start : end.start()].lstrip()[:1].isupper()
    return capitalised and bool(_LOWER_CASE_NEXT.match(line, end.end()))
