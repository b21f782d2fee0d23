"""Which language's Wikipedia can answer a query."""

import math
import re
from collections import Counter

from tooling.languages import SCRIPTS, script_of

_BY_SCRIPT = {
    "LATIN": ("en", "es", "de", "fr", "pt", "it", "nl", "pl", "tr", "id", "vi"),
    "CYRILLIC": ("ru", "uk", "bg"),
    "ARABIC": ("ar", "fa", "ur"),
    "CJK": ("zh", "ja"),
    "DEVANAGARI": ("hi",),
}
"""The languages that are written in each script, with the most usual one first."""
_CLEAR_LEAD = 1.5
"""How much commoner a word must be in a language to count as its own, in powers of ten."""


def language_of(query: str, meme: str = "") -> str:
    """The meme's language where the query could be in it, and otherwise the query's own."""
    meme = meme.partition("-")[0] if re.fullmatch(r"[a-z]{2,3}(-\w+)?", meme) else ""
    scripts = Counter(script for char in query if (script := script_of(char)))
    # A query in another script often holds a Latin name too.
    script = max(
        scripts,
        key=lambda one: (one != "LATIN", SCRIPTS.get(one) == "ja", scripts[one]),
        default="LATIN",
    )
    if script not in _BY_SCRIPT:
        return SCRIPTS.get(script, meme or "en")
    usual, *others = languages = _BY_SCRIPT[script]
    if meme in languages or script == "CJK":
        return meme if meme in languages else usual
    from wordfreq import zipf_frequency

    words = re.findall(r"\w+", query)[:20]

    def lead(language: str) -> float:
        """Return how much commoner the words are in this language than in the usual one.

        It is 0 unless two words are clearly this language's, since a name can be in any list by
        chance.
        """
        gaps = [zipf_frequency(w, language, "small") - zipf_frequency(w, usual) for w in words]
        return math.fsum(gaps) if sum(gap > _CLEAR_LEAD for gap in gaps) >= 2 else 0

    return max([usual, *others], key=lead) if len(words) > 1 else usual
