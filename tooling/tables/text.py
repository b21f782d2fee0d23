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
"""The encodings that editors and spreadsheets save. With no list, chardet picks rare ones."""


def read_text(path: Path | str) -> str:
    """Return the text of a user's file, with a warning if it is in an older encoding.

    Raises:
        SetupError: The file is missing, too large, cut off or not text.
    """

    def encoding_of(data: bytes) -> str:
        found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=MAX_BYTES)
        if not (encoding := found["encoding"]) or data.startswith(b"{\\rtf"):
            kind = "rich text" if encoding else found["mime_type"]
            raise SetupError(f"{path} is not a text file ({kind}). {SAVE_AS_UTF8}")
        if not encoding.lower().startswith(("utf", "ascii")):
            notice = "%s is not UTF-8, so it was read as %s. If that is wrong: %s"
            log.warning(notice, path, encoding, SAVE_AS_UTF8)
        return encoding

    return read_unicode(Path(path), encoding_of)
