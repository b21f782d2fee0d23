"""Comparing texts by their words, and finding the words that give a case away."""

import math
import re
import unicodedata
from collections.abc import Container, Iterator, Sequence
from functools import cache, lru_cache
from itertools import groupby
from typing import NamedTuple

HAN = "\u3400-\u4dbf\u4e00-\u9fff"
# `\w` leaves out the combining marks that the scripts of South Asia write their vowels with.
_TOKEN = re.compile(rf"[{HAN}]+|(?:(?![{HAN}_])[\w\u0900-\u0963\u0966-\u0dff])+|[.!?:;,。！？\n]")
_IS_HAN = re.compile(f"[{HAN}]")
_ACCENTS_AND_INVISIBLES = re.compile("[\u0300-\u036f\u00ad\u200b-\u200f\u2060\ufeff]")
_LABEL = re.compile(
    r"""(?m)(?:^|(?<=[.!?:;,|({]))[ \t"'“”*-]*+"""
    r"""([A-Z][a-z]+(?: [A-Za-z]+){0,4})["'*]*:(?=[\s*"']|$)"""
)
"""Matches a few words that open a clause and end in a colon."""
_POSSESSIVE = re.compile(r"(?<=\w)['’][sS]\b")

# Frequencies are on the Zipf scale: 3 is once in a million words, 6 once in a thousand.
FUNCTION_WORD = 6.0
NAME_PART = 5.3
EVERYDAY = 5.0
UNCOMMON = 4.5
RARE = 2.3


class Word(NamedTuple):
    """One word of a text, with what is needed to tell whether it is a name."""

    text: str
    stem: str
    """The word in lower case and without inflection, which is the form that is compared."""
    opens_clause: bool
    chinese_name: bool = False


def plain(text: str) -> str:
    """Return the text without accents, invisible characters or full-width forms."""
    stripped = _ACCENTS_AND_INVISIBLES.sub("", unicodedata.normalize("NFKD", text))
    return unicodedata.normalize("NFC", stripped)


def is_chinese(text: str) -> bool:
    return bool(_IS_HAN.search(text))


def words_of(text: str) -> list[Word]:
    words, opens = [], True
    for token in _TOKEN.findall(_POSSESSIVE.sub("", plain(text))):
        if is_chinese(token):
            import rjieba

            words += [
                Word(word, word, False, _is_chinese_name(word, tag))
                for word, tag in rjieba.tag(token)
            ]
        elif token[0].isalnum():
            words.append(Word(token, _stem(token.casefold()), opens))
        else:
            opens = token != ","
            continue
        opens = False
    return words


def _is_chinese_name(word: str, tag: str) -> bool:
    """Whether jieba's tag marks a word as the name of a person, a place or an organisation.

    Its tag for other proper nouns is put on ordinary words too, so that counts only for a rare
    word.
    """
    proper = tag.startswith(("nr", "ns", "nt")) or (tag == "nz" and frequency(word) < 3.5)
    return proper and len(word) > 1


def stems(text: str) -> list[str]:
    return [word.stem for word in words_of(text)]


@lru_cache(maxsize=50_000)
def _stem(word: str) -> str:
    import snowballstemmer

    return str(snowballstemmer.stemmer("english").stemWord(word))


@lru_cache(maxsize=50_000)
def frequency(word: str, language: str | None = None) -> float:
    """Return how common a word is in its language, on the Zipf scale.

    Without `language`, a word that is neither ASCII nor Chinese gets 4.
    """
    from wordfreq import get_frequency_dict

    word = word.casefold()
    if language:
        share = get_frequency_dict(language, "small").get(word, 0.0)
    elif is_chinese(word):
        share = get_frequency_dict("zh", "small").get(word, 0.0)
    elif word.isascii():
        english = get_frequency_dict("en")
        share = max(english.get(word, 0.0), english.get(_stem(word), 0.0))
    else:
        return 4.0
    return math.log10(share) + 9 if share else 0.0


@lru_cache(maxsize=50_000)
def is_ordinary(word: str) -> bool:
    """Whether an English word is also a plain noun, verb or adjective: it inflects freely."""
    from wordfreq import get_frequency_dict

    shares, word = get_frequency_dict("en"), word.casefold()
    root = word.removesuffix("e")
    forms = {
        f"{word}s",
        f"{root}ed",
        f"{root}ing",
        f"{root}er",
        f"{word}ly",
        word.removesuffix("s"),
    }
    others = sum(shares.get(form, 0.0) for form in forms - {word})
    return frequency(word) >= 4 and others >= shares.get(word, 0.0) / 15


@lru_cache(maxsize=50_000)
def is_common_word(word: str) -> bool:
    """Whether an English dictionary has the word in lower case only: "hobby", but not "bill"."""
    known, name = _dictionary(), word.title()
    return word.casefold() in known and name not in known and name.removesuffix("s") not in known


@cache
def _dictionary() -> Container[str]:
    """Return the forms of English words, among which names have capitals."""
    from simplemma.strategies import DefaultDictionaryFactory

    return DefaultDictionaryFactory().get_dictionary("en")


def labels_in(text: str) -> set[str]:
    """Return the labels of the text's fields, such as "Favourite food" before a colon.

    A title may stand before a colon too, so several capitals make a label only among other labels.
    """
    labels = {
        label
        for label in _LABEL.findall(text)
        if all(is_common_word(w) or (w.islower() and not is_rare(w)) for w in label.split())
    }
    return {label for label in labels if len(labels) > 1 or label[1:].islower()}


def without_labels(text: str) -> str:
    labels = labels_in(text)
    return _LABEL.sub(lambda found: ":" if found[1] in labels else found[0], text)


def is_rare(word: str) -> bool:
    """Whether this very form is rare in English, however common its stem."""
    from wordfreq import get_frequency_dict

    return bool(get_frequency_dict("en").get(word.casefold(), 0.0) < 10 ** (RARE - 9))


def name_runs(text: str) -> Iterator[list[Word]]:
    """Yield each run of capitalised words that looks like a name, not like a sentence's start."""

    def capitalised(word: Word) -> bool:
        if not word.text[0].isupper() or len(word.text) < 2:
            return False
        if word.opens_clause:
            return frequency(word.text) < NAME_PART and not word.text.endswith(("ed", "ing"))
        return frequency(word.text) < FUNCTION_WORD

    for sentence in re.split(r"[.!?:;\n]", without_labels(text)):
        for is_name, run in groupby(words_of(sentence), capitalised):
            if is_name:
                yield list(run)


def names_in(text: str) -> dict[str, str]:
    """Return the words, by stem, that point at one case: names, years, codes and rare words."""
    names = {}
    for run in name_runs(text):
        if len(run) == 1 and run[0].opens_clause and is_common_word(run[0].text):
            continue  # Its place explains its capital.
        # "Office" alone is only a word, but "Bill" before a rare surname is a name.
        distinct = [not is_ordinary(w.text) and frequency(w.text) < NAME_PART for w in run]
        for word, alone in zip(run, distinct, strict=True):
            if alone or (len(run) == 2 and any(distinct) and frequency(word.text) < NAME_PART):
                names[word.stem] = word.text
    for word in words_of(without_labels(text)):
        if word.chinese_name or _is_odd(word.text):
            names[word.stem] = word.text
    return names


def _is_odd(word: str) -> bool:
    if word.isdigit():
        return len(word) >= 4 and not word.endswith("000")
    if is_chinese(word):
        return False
    return len(word) >= 4 and frequency(word) < RARE


def unseen_names(text: str, reference: str, seen: Sequence[str]) -> list[str]:
    """Return the reference's names that `text` uses although none of the `seen` texts has them."""
    used = set(stems(text))
    everything = plain("\n".join(seen))
    known = set(stems(everything))
    return [
        name
        for stem, name in names_in(reference).items()
        if (name in text and name not in everything if is_chinese(name) else stem in used - known)
    ]


def telling_words(text: str) -> dict[str, str]:
    """Return the words, by stem, that are neither function words nor numbers."""
    return {
        word.stem: word.text
        for word in words_of(text)
        if frequency(word.text) < FUNCTION_WORD and not word.text.isdigit()
    }


def unseen_words(text: str, source: str, seen: Sequence[str]) -> list[str]:
    """Return the telling words that `text` shares with `source` and with no `seen` text."""
    hidden, known = set(stems(source)), "\n".join(seen)
    words = telling_words(text).items()
    return [word for stem, word in words if stem in hidden and not mentions(known, word)]


def mentions(text: str, name: str) -> bool:
    """Whether the text has these words in a row, in any case or inflection."""
    if is_chinese(name):  # Its neighbours decide how a Chinese name is cut into words.
        return plain(name).casefold() in plain(text).casefold()
    wanted = " ".join(stems(name))
    return bool(wanted) and f" {wanted} " in _stemmed(text)


@lru_cache(maxsize=8)
def _stemmed(text: str) -> str:
    return f" {' '.join(stems(text))} "


def rouge_l(first: Sequence[str], second: Sequence[str]) -> float:
    """Return the F-measure of the longest common subsequence of two lists of words."""
    lengths = [0] * (len(second) + 1)
    for word in first:
        diagonal = 0
        for j, other in enumerate(second, 1):
            above = lengths[j]
            lengths[j] = diagonal + 1 if word == other else max(above, lengths[j - 1])
            diagonal = above
    return 2 * lengths[-1] / (len(first) + len(second)) if lengths[-1] else 0.0
