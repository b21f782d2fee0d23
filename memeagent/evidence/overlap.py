"""Cleaning texts, and how much two share in their spelling. Rare words count for more."""

import html
import math
import unicodedata
from typing import NamedTuple

import regex

from tooling.library.terms import terms
from tracebuilder.words import frequency

_URL = regex.compile(r"(?i)\b(?:https?://|www\.)[!-~]+")
_MARKUP = regex.compile(r"(?i)</?(?:a|b|br|div|em|i|p|span|strong|u)(?: [^<>]*)?/?>|\x1b\[[\d;]*m")
_ENTITY = regex.compile(r"&#?\w{1,8};")
# The two joiners stay: they choose how a Bengali conjunct is written, and hold emoji together.
_INVISIBLE = regex.compile(r"(?V1)[[\p{Cf}\p{Cc}\p{Cs}]--[\u200b-\u200d\s]]")
_SPACE = regex.compile(r"[\s\u200b]+")

WORD = regex.compile(
    r"(?V1)\p{Han}|\p{Extended_Pictographic}|[[\p{L}\p{M}\p{N}\u200c\u200d]--\p{Han}]+"
)
_RUN = 4


def clean(text: str) -> str:
    """Return the text as one line without links, markup or invisible characters.

    Vowel signs, joiners and dandas are kept.
    """
    text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), _MARKUP.sub(" ", text))
    text = _URL.sub(" ", _INVISIBLE.sub("", text))
    return unicodedata.normalize("NFC", _SPACE.sub(" ", text)).strip()


class Wording(NamedTuple):
    """The rarity of each stem, and of each run of letters. Runs survive OCR's slips."""

    stems: dict[str, float]
    runs: dict[str, float]


def rarity(word: str) -> float:
    """Return how rare a word is: next to 0 for "the", about 2 for "vaccine", and at most 4."""
    return min(max(6.3 - frequency(word), 0.02), 4.0) if word else 0.02


def wording_of(text: str) -> Wording:
    wording = Wording({}, {})
    for word in WORD.findall(text.lower()):
        weight = rarity(word)
        wording.stems.update(dict.fromkeys(terms(word), weight))
        # Joiners are typed inconsistently, so they do not count as letters.
        padded = " " + word.replace("\u200c", "").replace("\u200d", "") + " "
        for start in range(max(1, len(padded) - _RUN + 1)):
            wording.runs[padded[start : start + _RUN]] = weight
    return wording


def rarest_shared(first: Wording, second: Wording) -> float:
    return max((first.stems[stem] for stem in first.stems if stem in second.stems), default=0.0)


def shared_letters(first: Wording, second: Wording) -> float:
    """Return how much of their spelling two texts share, from 0 to 1.

    It is the square root of a cosine, because the first shared word says more than the fifth.
    """
    shared = sum(weight * second.runs.get(run, 0.0) for run, weight in first.runs.items())
    if not shared:
        return 0.0
    return math.sqrt(shared / math.hypot(*first.runs.values()) / math.hypot(*second.runs.values()))
