"""The leak screen, which refuses rules that give away an answer or a case's private details."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, pairwise
from typing import Self

import regex
from pydantic import BaseModel

from guides.run.particulars import excerpts, material_of, particulars
from guides.run.privacy import private_details
from tracebuilder.groups import Attempt
from tracebuilder.runtime.chat import Model, ask, bounded
from tracebuilder.runtime.errors import CallFailed
from tracebuilder.runtime.prompts import Prompts
from tracebuilder.traces import Example
from tracebuilder.words import (
    EVERYDAY,
    FUNCTION_WORD,
    HAN,
    NAME_PART,
    RARE,
    UNCOMMON,
    Word,
    frequency,
    is_chinese,
    is_common_word,
    is_rare,
    labels_in,
    mentions,
    name_runs,
    names_in,
    plain,
    words_of,
)

_PROMPTS = Prompts("guides")
_QUOTED = re.compile(rf"[“「『《‘\"']([{HAN}][{HAN}，]+)[！？。]*[”」』》’\"']")
_CHINESE_PHRASE = 6
_REASONS_GIVEN = 3
_COMMON_ENDING = re.compile(r"(tion|sion|ment|ity|ness|ical|ral|nal|ive|ence|ance|ture|ism)s?$")
_UNCASED = regex.compile(
    r"(?V1)[\p{Katakana}ー]{2,}|\p{Hiragana}{3,}|\p{Han}{2,}"
    r"|[[\p{Lo}\p{M}]--[\p{Han}\p{Katakana}\p{Hiragana}]]{2,}"
)
"""Matches a word in a script without capitals, or in Chinese and Japanese a run of one script."""
_LANGUAGES = {r"\p{Kana}|\p{Hira}": "ja", r"\p{Beng}": "bn", r"\p{Hang}": "ko", r"\p{Deva}": "hi"}


class KnownAnswers:
    """The names and phrases of some references, which a rule must not repeat.

    `vocabulary` is text that was written without seeing the references, such as the starting
    guides. Its words are general ones, and give nothing away by themselves.

    `read` says that the rule's author has read these references, so a shorter match counts as a
    copy. Among a thousand unread references, a short match is chance.
    """

    def __init__(
        self, examples: Sequence[Example], vocabulary: str = "", *, read: bool = False
    ) -> None:
        self.examples, self.vocabulary, self._read = examples, plain(vocabulary), read
        self._general = {word.stem for word in words_of(vocabulary)}
        self._text = "\n".join(plain(example.reference) for example in examples)
        self._small = {word.stem for word in words_of(self._text) if word.text.islower()}
        """Words that the references also write without a capital."""
        self._names: set[str] = set()
        self._spellings: set[str] = set()
        self._name_parts: set[str] = set()
        self._name_pairs: set[tuple[str, str]] = set()
        self._phrases: set[tuple[str, ...]] = set()
        self._chinese: set[str] = set()
        for example in examples:
            self._learn(example)
        for text in {example.task.private for example in examples}:
            self._phrases.update(key for key, _ in self._phrases_of(words_of(text)))
        for label in {label for example in examples for label in labels_in(example.reference)}:
            self._phrases.difference_update(key for key, _ in self._phrases_of(words_of(label)))

    def _learn(self, example: Example) -> None:
        for stem, name in names_in(example.reference).items():
            if stem in self._general or _is_common(name):
                continue
            if is_chinese(stem):
                if frequency(name) < (UNCOMMON if self._read else 3):
                    self._chinese.add(stem)
            elif self._read or stem not in self._small or frequency(name) < RARE:
                self._names.add(stem)
        for run in name_runs(example.reference):
            self._name_parts.update(word.stem for word in run)
            self._name_pairs.update(_pairs(run))
            self._spellings.update(word.text.casefold() for word in run)
            if self._read and len(run) == 2:
                self._names.update(
                    w.stem
                    for w in run
                    if self._is_particular(w, NAME_PART) and not _is_common(w.text)
                )
        self._chinese.update(
            quote for quote in _QUOTED.findall(example.reference) if quote not in self.vocabulary
        )
        for text in (example.reference, example.task.words):
            self._phrases.update(key for key, _ in self._phrases_of(words_of(text)))

    def _phrases_of(self, words: list[Word]) -> Iterator[tuple[tuple[str, ...], list[Word]]]:
        """Yield each run of words that would show copying, as a pair of its stems and its words.

        There are three kinds: a few words in a row once function words are dropped, a longer run of
        any words with a particular one among them, and two uncommon words.
        """
        telling = [w for w in words if _frequency(w) < FUNCTION_WORD and not w.text.isdigit()]
        for run in _runs(telling, 3 if self._read else 4):
            key = tuple(word.stem for word in run)
            if is_chinese(key[0]) and len("".join(key)) < _CHINESE_PHRASE:
                continue
            if sum(stem not in self._general for stem in key) >= 2:
                yield key, run
        for run in _runs(words, 5 if self._read else 6):
            if any(
                self._is_particular(word, FUNCTION_WORD if self._read else EVERYDAY) for word in run
            ):
                yield tuple(word.stem for word in run), run
        for run in _runs(telling, 2):
            if all(self._is_particular(word, UNCOMMON if self._read else 3.5) for word in run):
                yield tuple(word.stem for word in run), run

    def _is_particular(self, word: Word, rarer_than: float) -> bool:
        return word.stem not in self._general and _frequency(word) < rarer_than

    def found_in(self, rule: str) -> Iterator[str]:
        """Yield the words of the rule that come from a reference."""
        words = words_of(rule)
        for word in words:
            is_name = word.stem in self._names and self._stands_out(word)
            if is_name or self._derives_from_name(word):
                yield word.text
        for run in name_runs(rule):
            for word in run:
                if not word.opens_clause and word.stem in self._name_parts - self._general:
                    yield word.text
        for pair in pairwise(words):
            if (pair[0].stem, pair[1].stem) in self._name_pairs:
                yield " ".join(word.text for word in pair)
        for key, run in self._phrases_of(words):
            if key in self._phrases:
                yield " ".join(word.text for word in run)
        squeezed = re.sub(r"\s+", "", plain(rule))
        yield from (name for name in sorted(self._chinese) if plain(name) in squeezed)
        yield from _uncased_words(rule, self._text, self.vocabulary, self._read)

    def _stands_out(self, word: Word) -> bool:
        """Whether a word with a name's stem is used as that name, and not as an ordinary word."""
        text = word.text.casefold()
        is_spelled_so = not self._spellings.isdisjoint([text, text.removesuffix("s")])
        is_plain = word.opens_clause or word.text == text
        if is_plain and not is_spelled_so and is_common_word(text) and frequency(text) >= RARE:
            return False
        return self._read or not word.text.islower() or frequency(word.text) < 3

    def _derives_from_name(self, word: Word) -> bool:
        """Whether a word is built on a known name, as "Trumpian" is. No stemmer finds these."""
        text = word.text.casefold()
        names = (name for name in self._spellings if len(name) >= 4)
        return (
            word.stem not in self._general
            and is_rare(text)
            and any(text.startswith(name) or text.endswith(name) for name in names)
        )


def _uncased_words(rule: str, text: str, vocabulary: str, read: bool) -> Iterator[str]:
    """Yield the rule's words in scripts without capitals that come from the text.

    In a mostly English rule, any such word was put there on purpose. In other rules, only a rare
    one counts.
    """
    foreign = _UNCASED.findall(plain(rule))
    quoted = len("".join(foreign)) < len(re.findall("[A-Za-z]", rule)) / 2
    for word in foreign:
        rare = frequency(word, _language(rule)) < (EVERYDAY if read else 4)
        if (quoted or rare) and word in text and word not in vocabulary:
            yield word


@lru_cache(maxsize=50_000)
def _language(text: str) -> str | None:
    return next((code for script, code in _LANGUAGES.items() if regex.search(script, text)), None)


def _frequency(word: Word) -> float:
    return frequency(word.text, _language(word.text))


def _is_common(word: str) -> bool:
    """Whether a word is usual and has an ending that names seldom have, as in "Election Day"."""
    return bool(_COMMON_ENDING.search(word)) and frequency(word) > 3.5


def _runs(words: list[Word], length: int) -> Iterator[list[Word]]:
    return (words[start : start + length] for start in range(len(words) - length + 1))


def _pairs(words: Sequence[Word]) -> list[tuple[str, str]]:
    return [(a.stem, b.stem) for a, b in pairwise(words)]


def copied_words(rule: str, known: KnownAnswers, seen: Sequence[Example]) -> list[str]:
    """Return the rule's words that come from any reference, checking those `seen` more strictly."""
    read = KnownAnswers(seen, known.vocabulary, read=True)
    return _distinct([*known.found_in(rule), *read.found_in(rule)])


def copied_details(rule: str, material: str, vocabulary: str) -> list[str]:
    """Return the rule's words that are a name, a number or a key in the material."""
    uncased = _uncased_words(rule, material, vocabulary, read=False)
    return _distinct([*particulars(rule, material, vocabulary), *uncased])


def _distinct(found: Iterable[str]) -> list[str]:
    """Return each word or phrase once, and no phrase that holds a shorter one of them."""
    every = list(dict.fromkeys(found))
    return [one for one in every if not any(f" {x} " in f" {one} " for x in every if x != one)]


class Leak(str):
    """Why a rule is refused, in a phrase. `words` are those of the rule that are at fault.

    They are empty if the screening model named none, or could not be asked.
    """

    words: tuple[str, ...]
    failure: str | None
    """Why the screening model could not be asked, if that is the only reason."""

    def __new__(cls, reason: str, words: Iterable[str] = (), failure: str | None = None) -> Self:
        leak = super().__new__(cls, reason)
        leak.words, leak.failure = tuple(words), failure
        return leak


class Screening(BaseModel):
    reason: str = bounded("", characters=200)
    leaks: bool
    words: list[str] = bounded([], items=4, characters=60)


@dataclass(frozen=True)
class Screen:
    """The leak screen: a check by code against the known answers, and then one by a model."""

    known: KnownAnswers
    model: Model
    keep_facts: bool = False
    """Whether a business's names and facts pass. A person's details and secrets never do."""

    async def objection(
        self, rule: str, seen: Sequence[Example], attempts: Sequence[Attempt] = ()
    ) -> Leak | None:
        """Return why a rule must be refused, or `None`. Its author read `seen` and `attempts`.

        A rule is refused too if the model could not screen it.
        """
        material = material_of(seen, attempts)
        if found := self._found_by_code(rule, seen, material):
            reasons = (f'"{words}" {fault}' for words, fault in found.items())
            return Leak("; ".join(islice(reasons, _REASONS_GIVEN)), found)
        prompt = _PROMPTS.render(
            "screen",
            rule=rule,
            examples=seen,
            excerpts=excerpts(rule, material),
            keep_facts=self.keep_facts,
        )
        try:
            screening = await ask(self.model, Screening, prompt)
        except CallFailed as error:
            return Leak(f"it could not be screened ({error})", failure=error.note)
        if not screening.leaks:
            return None
        blamed = (words for words in screening.words if mentions(rule, words))
        return Leak(screening.reason or "the screening model objected", blamed)

    def _found_by_code(self, rule: str, seen: Sequence[Example], material: str) -> dict[str, str]:
        """Return the rule's offending words, each with its fault."""
        known = self.known
        if self.keep_facts:
            read = "\n".join([material, *(plain(example.reference) for example in seen)])
            private = private_details(rule, read, known.examples, known.vocabulary)
            return dict.fromkeys(_distinct(private), "may be a person's detail or a secret")
        found = dict.fromkeys(copied_words(rule, known, seen), "comes from a reference")
        for words in copied_details(rule, material, known.vocabulary):
            found.setdefault(words, "comes from a task, a trace or its feedback")
        return found
