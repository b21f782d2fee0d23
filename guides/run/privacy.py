"""Finding a person's details and secrets in a rule that may hold a business's names and facts.

Code refuses what it can be sure enough of. A lone name may be a portal's or a person's, so the
screening model decides on that.
"""

import re
from collections.abc import Iterator, Sequence

from guides.run.particulars import codes, particulars
from tracebuilder.traces import Example
from tracebuilder.words import (
    FUNCTION_WORD,
    UNCOMMON,
    frequency,
    is_chinese,
    is_common_word,
    mentions,
    plain,
    stems,
    words_of,
)

_NAME = r"[A-Z][a-z]+\b"
_NAMED_PERSON = re.compile(
    r"(?i:(?<![a-z])(?:(?:customer|client|user|patient|employee|spouse|recipient|holder|full|first"
    r"""|last)[ _]?(?:name)?["']?\s*[:=]|mrs?\.?|ms\.?|dr\.?|dear|i am|i['’]m|my name is))"""
    rf"""[ "']+({_NAME}(?: {_NAME})?)"""
)
_TWO_CAPITALS = re.compile(rf"\b(?=({_NAME}) ({_NAME}))")
_SECRET = re.compile(
    r"""(?i)(?<![a-z])(?:password|passphrase|passcode|pin|secret|token|api.?key)["']?"""
    r"""(?:\s*[:=]\s*|\s+is\s+)["']?([^\s"',;]*[^\s"',;.])"""
)


def private_details(
    rule: str, material: str, examples: Sequence[Example], vocabulary: str
) -> Iterator[str]:
    """Yield the rule's words that are a person's details or a secret in the material.

    `examples` are all those of the run. A number, a code or an address is the business's own if the
    references of two of them give it, and no task does.
    """
    rule = plain(rule)
    for secret in _SECRET.finditer(material):
        # In "the token is expired", the last word is no secret.
        is_prose = is_common_word(secret[1]) and not re.search("[:=]", secret[0])
        if not is_prose and frequency(secret[1]) < UNCOMMON and mentions(rule, secret[1]):
            yield secret[1]
    people = set(stems("\n".join(_people(material)))) - set(stems(vocabulary))
    for word in words_of(rule):
        if word.stem in people and (word.text[0].isupper() or frequency(word.text) < UNCOMMON):
            yield word.text
    for found in particulars(rule, material, vocabulary):
        is_name = not re.search(r"[\d@]", found) and not is_chinese(found)
        if not is_name and not _is_told_to_all(found, examples):
            yield found


def _people(material: str) -> Iterator[str]:
    """Yield the names that follow a person's title or label, or that look like full names."""
    yield from _NAMED_PERSON.findall(material)
    for pair in _TWO_CAPITALS.findall(material):
        if not any(is_common_word(word) or frequency(word) >= FUNCTION_WORD for word in pair):
            yield " ".join(pair)


def _is_told_to_all(detail: str, examples: Sequence[Example]) -> bool:
    def is_in(text: str) -> bool:
        return mentions(text, detail) or any(codes(detail, plain(text)))

    told = sum(is_in(example.reference) for example in examples)
    return told > 1 and not any(is_in(example.task.words) for example in examples)
