"""A text file, in whichever usual encoding it was saved."""

import logging
from pathlib import Path

import chardet

from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.files import MAX_BYTES, SAVE_AS_UTF8, read_unicode

log = logging.getLogger(__name__)

_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "mac-roman", "koi8-r"),
    *("gb18030", "big5", "cp932", "euc-jp", "cp949", "ascii"),
)
"""Those that editors and spreadsheets save. Among all that it knows, chardet picks rare ones."""
_LEAST_CONFIDENCE = 0.005


def read_text(path: Path | str) -> str:
    """The text of a user's file, in whichever usual encoding it was saved.

    Raises:
        SetupError: The file is missing, too large, not text, or in an encoding that cannot be told.
    """

    def encoding_of(data: bytes) -> str:
        ranked = chardet.detect_all(
            data, ignore_threshold=True, include_encodings=_ENCODINGS, max_bytes=MAX_BYTES
        )
        # A few accents fit several code pages, and the Western one is by far the commonest.
        found = max(
            ranked, key=lambda f: f["confidence"] + 0.01 * (f["encoding"] == "Windows-1252")
        )
        if not (encoding := found["encoding"]) or data.startswith(b"{\\rtf"):
            kind = "rich text" if encoding else found["mime_type"]
            raise SetupError(f"{path} is not a text file ({kind}). {SAVE_AS_UTF8}")
        if found["confidence"] < _LEAST_CONFIDENCE:
            raise SetupError(f"{path} is not UTF-8, nor in a known encoding. {SAVE_AS_UTF8}")
        if not encoding.lower().startswith(("utf", "ascii")):
            notice = "%s is not UTF-8, so it was read as %s. If that is wrong: %s"
            log.warning(notice, path, encoding, SAVE_AS_UTF8)
        return encoding

    return read_unicode(Path(path), encoding_of)
