"""Finding the names, numbers, addresses and keys that a rule takes from what its author read.

Tools' results and feedback are where a rule's lesson comes from, so shared wording is no fault.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from tracebuilder.groups import Attempt
from tracebuilder.traces import Example
from tracebuilder.words import (
    FUNCTION_WORD,
    UNCOMMON,
    Word,
    frequency,
    is_common_word,
    is_ordinary,
    labels_in,
    plain,
    stems,
    telling_words,
    without_labels,
    words_of,
)

_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]")
_FIELD_NAME = re.compile(r"""(["'])[a-z_][A-Za-z_]*\1\s*:""")
_CODE = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9_.+@-]*[A-Za-z0-9])?")
_GROUPED_NUMBER = re.compile(r"\d(?:[ ()./-]{0,2}\d){6,}")
# These are frequencies on the Zipf scale.
_UNKNOWN, _RARE_NAME, _EVERYDAY_WORD, _COMMONEST_NAME = 1.0, 3.0, 4.4, 5.6
_LONGEST_ACRONYM = 4
_EXCERPTS, _EXCERPT = 8, re.compile(r"\S.{0,299}(?!\S)|\S{1,300}")


def material_of(examples: Sequence[Example], attempts: Sequence[Attempt]) -> str:
    """Return all that an author of rules may read of these cases, but for their references."""
    texts = [example.task.words for example in examples]
    for attempt in attempts:
        for step in attempt.trace.steps if attempt.trace else ():
            texts += [step.thought, *_values(step.arguments), step.result]
        texts += [attempt.trace.answer] if attempt.trace else []
        texts += [attempt.verdict.feedback] if attempt.verdict else []
    text = _ESCAPE.sub(_unescaped, "\n".join(dict.fromkeys(texts)))
    return plain(text.encode(errors="replace").decode())


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[1], 16)) if escape[1] else "\n"


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
    else:
        yield str(value)


def particulars(rule: str, material: str, vocabulary: str) -> Iterator[str]:
    """Yield the rule's words that point at one case of the material.

    The words of `vocabulary` are general ones, and so are the labels of fields.
    """
    labels = " ".join(labels_in(material := _FIELD_NAME.sub(":", material)))
    rule, material = plain(rule), without_labels(material)
    yield from codes(rule, material, vocabulary)
    words, general = words_of(rule), set(stems(f"{vocabulary} {labels}"))
    for pair in pairwise(words):
        if _is_shared_name(pair, material) and not general.issuperset(w.stem for w in pair):
            yield " ".join(word.text for word in pair)
    for word in words:
        if word.stem not in general and _is_particular(word, material):
            yield word.text


def codes(rule: str, material: str, vocabulary: str = "") -> Iterator[str]:
    """Yield the rule's keys, ids, mail addresses and long numbers that the material has too."""
    lowered = material.casefold()
    for code in _CODE.findall(rule):
        if _is_code(code) and code.casefold() in lowered and code not in vocabulary:
            yield code
    numbers = " ".join(map(_digits, _GROUPED_NUMBER.findall(material)))
    for number in _GROUPED_NUMBER.findall(rule):
        if _digits(number).rstrip("0")[1:] and _digits(number) in numbers:
            yield number


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text)


def _is_code(text: str) -> bool:
    """Whether a text looks like a key, an id, a mail address or a number that is not round."""
    if text.isdigit():
        return len(text) >= 4 and not text.endswith("000")
    has_both = re.search(r"\d", text) and re.search("[A-Za-z]", text)
    return "@" in text or (len(text) >= 6 and bool(has_both))


def _spellings(material: str, *words: Word) -> list[str]:
    pattern = r"[ _]+".join(re.escape(word.text) for word in words)
    return re.findall(rf"(?i)(?<![^\W_]){pattern}(?![^\W_])", material)


def _is_capitalised(word: Word) -> bool:
    """Whether a word has a capital that its place does not explain, and is no acronym."""
    return word.text[0].isupper() and not word.opens_clause and not _is_acronym(word)


def _is_acronym(word: Word) -> bool:
    return word.text.isupper() and len(word.text) <= _LONGEST_ACRONYM


def _is_shared_name(pair: tuple[Word, Word], material: str) -> bool:
    """Whether two words are a name or a street address that the material has too."""
    first, second = pair
    if second.text.isdigit() or any(
        frequency(word.text) >= FUNCTION_WORD and word.text.islower() for word in pair
    ):
        return False
    found = _spellings(material, *pair)
    if _is_capitalised(second) and not first.text.islower():
        return bool(found)
    stands_out = first.text.isdigit() or any(
        frequency(word.text) < UNCOMMON and not is_ordinary(word.text) for word in pair
    )
    return stands_out and any(spelling.istitle() for spelling in found)


def _is_particular(word: Word, material: str) -> bool:
    if word.chinese_name:
        return word.text in material
    if not word.text.isalpha() or _is_acronym(word) or not (found := _spellings(material, word)):
        return False
    if _is_capitalised(word):
        is_everyday = frequency(word.text) >= _EVERYDAY_WORD and is_common_word(word.text)
        return frequency(word.text) < _COMMONEST_NAME and not (
            is_everyday or is_ordinary(word.text)
        )
    if all(spelling[0].isupper() for spelling in found):
        # A capital may only open a sentence, so a word of the dictionary is no name.
        return frequency(word.text) < _RARE_NAME and not is_common_word(word.text)
    return word.text.isascii() and len(word.text) >= 5 and frequency(word.text) < _UNKNOWN


def excerpts(rule: str, material: str) -> list[str]:
    """Return the pieces of the material that share most of the rule's words, rare ones first."""
    wanted = telling_words(rule)
    weights = {word.casefold(): FUNCTION_WORD - frequency(word) for word in wanted.values()}

    def weight(piece: str) -> float:
        lowered = piece.casefold()
        return sum(value for word, value in weights.items() if word in lowered)

    pieces = dict.fromkeys(_EXCERPT.findall(material))
    return sorted(filter(weight, pieces), key=weight, reverse=True)[:_EXCERPTS]
