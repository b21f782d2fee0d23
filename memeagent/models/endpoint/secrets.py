"""Keeping a server's key and headers out of what it sends back."""

import re
from collections.abc import Iterable, Mapping

_SCHEME = re.compile(r"^(Bearer|Basic|Token) ", re.I)
_CREDENTIAL_HEADER = re.compile("auth|key|token|secret|password|cookie", re.I)
_RANDOM = re.compile(r"(?=.*\d)\S{12,}|\S{24,}")
"""A value that no model writes by chance, unlike a placeholder such as `anything`."""
_SHORTEST_SECRET = 8


class Secrets:
    """The key and the values of the headers that are sent to one server."""

    def __init__(self, key: str, headers: Mapping[str, str]) -> None:
        credentials = [key]
        for name, value in headers.items():
            if _CREDENTIAL_HEADER.search(name) or _SCHEME.match(value):
                credentials.append(_SCHEME.sub("", value))
        values = [*credentials, *headers.values()]
        self._all = _patterns(value for value in values if len(value) >= _SHORTEST_SECRET)
        self._credentials = _patterns(filter(_RANDOM.fullmatch, credentials))

    def hide(self, error: str) -> str:
        """Return an error's text with each secret replaced by `[key]`."""
        return _hidden(error, self._all)

    def hide_credentials(self, reply: str) -> str:
        """Return a reply without any random key that the server has echoed. Its words all stay."""
        return _hidden(reply, self._credentials)


def _patterns(secrets: Iterable[str]) -> list[re.Pattern[str]]:
    """Return a pattern for each secret, with punctuation plain or escaped (URL, JSON or HTML)."""
    forms = r"(?:\\*{0}|(?i:%(?:25)?{1:02x}|\\+u{1:04x}|&#x{1:x};)|&#{1};)"
    return [
        re.compile("".join(c if c.isalnum() else forms.format(re.escape(c), ord(c)) for c in one))
        for one in secrets
    ]


def _hidden(text: str, patterns: Iterable[re.Pattern[str]]) -> str:
    for pattern in patterns:
        text = pattern.sub("[key]", text)
    return text
