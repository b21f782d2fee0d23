"""The leak screen: no rule may carry an answer out of the run. Code looks first, then a model."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from langchain_core.language_models import BaseChatModel
from pydantic import BaseModel

from tracebuilder.runtime.chat import ask, bounded
from tracebuilder.runtime.errors import CallFailed
from tracebuilder.runtime.prompts import Prompts
from tracebuilder.traces import Example
from tracebuilder.words import (
    EVERYDAY,
    FUNCTION_WORD,
    HAN,
    UNCOMMON,
    Word,
    frequency,
    is_chinese,
    is_rare,
    name_runs,
    names_in,
    plain,
    words_of,
)

_PROMPTS = Prompts("guides")
_QUOTED = re.compile(rf"[“「『《‘\"']([{HAN}][{HAN}，]+)[！？。]*[”」』》’\"']")
_PHRASE = 3
"""This many telling words in a row, function words aside, are a copy and not a coincidence."""
_CHINESE_PHRASE = 6
_VERBATIM = 5
"""So are this many words of any kind, or two uncommon ones."""


class KnownAnswers:
    """The names and phrases of a data set's references.

    `vocabulary` is text that was written without seeing them, such as the starting guides. Its
    words are the trade's own, and give nothing away by themselves.
    """

    def __init__(self, examples: Sequence[Example], vocabulary: str = "") -> None:
        self._vocabulary = plain(vocabulary)
        self._general = {word.stem for word in words_of(vocabulary)}
        self._names: set[str] = set()
        self._spellings: set[str] = set()
        self._name_parts: set[str] = set()
        self._name_pairs: set[tuple[str, str]] = set()
        self._phrases: set[tuple[str, ...]] = set()
        self._chinese: set[str] = set()
        for example in examples:
            self._learn(example)

    def _learn(self, example: Example) -> None:
        for stem in names_in(example.reference):
            if stem not in self._general:
                (self._chinese if is_chinese(stem) else self._names).add(stem)
        for run in name_runs(example.reference):
            self._name_parts.update(word.stem for word in run)
            self._name_pairs.update(_pairs(run))
            self._spellings.update(w.text.casefold() for w in run if len(w.text) >= 5)
        self._chinese.update(
            quote for quote in _QUOTED.findall(example.reference) if quote not in self._vocabulary
        )
        for text in (example.reference, example.task.words):
            self._phrases.update(key for key, _ in self._phrases_of(words_of(text)))

    def _phrases_of(self, words: list[Word]) -> Iterator[tuple[tuple[str, ...], list[Word]]]:
        telling = [
            word
            for word in words
            if frequency(word.text) < FUNCTION_WORD and not word.text.isdigit()
        ]
        for start in range(len(telling) - _PHRASE + 1):
            run = telling[start : start + _PHRASE]
            key = tuple(word.stem for word in run)
            if is_chinese(key[0]) and len("".join(key)) < _CHINESE_PHRASE:
                continue
            if sum(stem not in self._general for stem in key) >= 2:
                yield key, run
        for pair in pairwise(telling):
            if all(self._is_particular(word, UNCOMMON) for word in pair):
                yield tuple(word.stem for word in pair), list(pair)
        for start in range(len(words) - _VERBATIM + 1):
            run = words[start : start + _VERBATIM]
            if any(self._is_particular(word, EVERYDAY) for word in run):
                yield tuple(word.stem for word in run), run

    def _is_particular(self, word: Word, rarer_than: float) -> bool:
        return word.stem not in self._general and frequency(word.text) < rarer_than

    def found_in(self, rule: str) -> str | None:
        """The words of the rule that come from a reference, if any do."""
        words = words_of(rule)
        for word in words:
            if word.stem in self._names or self._derives_from_name(word):
                return word.text
        for run in name_runs(rule):
            for word in run:
                if not word.opens_clause and word.stem in self._name_parts - self._general:
                    return word.text
        for pair in _pairs(words):
            if pair in self._name_pairs:
                return " ".join(pair)
        for key, run in self._phrases_of(words):
            if key in self._phrases:
                return " ".join(word.text for word in run)
        squeezed = re.sub(r"\s+", "", plain(rule))
        return next((name for name in sorted(self._chinese) if plain(name) in squeezed), None)

    def _derives_from_name(self, word: Word) -> bool:
        """Catches "Trumpian" and "antiBiden", which no stemmer reduces to the name."""
        text = word.text.casefold()
        return (
            word.stem not in self._general
            and is_rare(text)
            and any(text.startswith(name) or text.endswith(name) for name in self._spellings)
        )


def _pairs(words: Sequence[Word]) -> list[tuple[str, str]]:
    return [(a.stem, b.stem) for a, b in pairwise(words)]


class Screening(BaseModel):
    reason: str = bounded("", characters=200)
    leaks: bool


@dataclass(frozen=True)
class Screen:
    known: KnownAnswers
    model: BaseChatModel

    async def objection(self, rule: str, seen: Sequence[Example]) -> str | None:
        """Why the rule may not ship, given the examples its author saw. Unscreened, it may not."""
        if copied := self.known.found_in(rule):
            return f'"{copied}" comes from a reference'
        try:
            prompt = _PROMPTS.render("screen", rule=rule, examples=seen)
            screening = await ask(self.model, Screening, prompt)
        except CallFailed as error:
            return f"it could not be screened ({error})"
        return (screening.reason or "the screening model objected") if screening.leaks else None
