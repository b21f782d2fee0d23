"""The answer's language."""

from tracebuilder.prompting import inert

_NAMES = {
    "ar": "Arabic", "bn": "Bengali", "de": "German", "en": "English", "es": "Spanish",
    "fr": "French", "hi": "Hindi", "id": "Indonesian", "it": "Italian", "ja": "Japanese",
    "ko": "Korean", "nl": "Dutch", "pl": "Polish", "pt": "Portuguese", "ru": "Russian",
    "th": "Thai", "tr": "Turkish", "uk": "Ukrainian", "vi": "Vietnamese", "zh": "Chinese",
    "zh-tw": "Traditional Chinese", "zh-hk": "Traditional Chinese",
    "zh-hant": "Traditional Chinese",
}  # fmt: skip


def language_name(lang: str | None) -> str:
    """The English name for a code such as `zh` or `pt-BR`. Anything else is taken for a name."""
    given = " ".join((lang or "").split()) or "en"
    code = given.casefold().replace("_", "-")
    return _NAMES.get(code) or _NAMES.get(code.partition("-")[0]) or inert(given).title()
