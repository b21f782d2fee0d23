"""A text's language, where its script leaves little doubt."""

import re
import unicodedata
from collections import Counter

# Latin, Cyrillic, Arabic and Devanagari are each shared by several large languages.
SCRIPTS = {
    "CJK": "zh",
    "HIRAGANA": "ja",
    "KATAKANA": "ja",
    "HANGUL": "ko",
    "BENGALI": "bn",
    "THAI": "th",
    "GREEK": "el",
    "HEBREW": "he",
    "TAMIL": "ta",
    "TELUGU": "te",
    "KANNADA": "kn",
    "MALAYALAM": "ml",
    "GUJARATI": "gu",
    "GEORGIAN": "ka",
    "ARMENIAN": "hy",
}
_NAMES = {
    "english": "en",
    "chinese": "zh",
    "中文": "zh",
    "japanese": "ja",
    "korean": "ko",
    "bengali": "bn",
    "bangla": "bn",
}
_FEWEST_LETTERS = 4


def script_of(char: str) -> str:
    """Return the name of a letter's script, such as `LATIN`, or `""` if it is not a letter."""
    return re.split("[ -]", unicodedata.name(char, ""))[0] if char.isalpha() else ""


def detect_language(text: str) -> str:
    """Return the code of the text's language, or `""` if its script does not tell.

    A few letters, as in an emoticon or a name, are not enough to decide.
    """
    letters: Counter[str] = Counter()
    for char in unicodedata.normalize("NFKC", text):
        if char.isalpha():
            letters[SCRIPTS.get(script_of(char), "")] += 1
    # Japanese mixes kana with Han. Chinese borrows a lone の at most.
    if letters["ja"] * 8 > letters["zh"]:
        letters["ja"] += letters.pop("zh", 0)
    # English words are common in memes of any language, and take more letters to say as much.
    others = letters.pop("", 0) / 2
    language, count = max(letters.items(), key=lambda item: item[1], default=("", 0))
    return language if count >= _FEWEST_LETTERS and count > others else ""


def language_code(written: str) -> str:
    """Return the code for a language as a user wrote it: `English` gives `en`, `zh_TW` `zh-tw`."""
    code = written.lower().replace("_", "-")
    return _NAMES.get(code, code)
