"""From a file's bytes to text, whatever wrote it."""

import codecs
import logging
import re
from pathlib import Path

from tooling.errors import BadInput
from tooling.tables.legacy import legacy_encoding

log = logging.getLogger(__name__)

MAX_BYTES = 256_000_000
DAMAGE = re.compile("[\ud800-\udfff]")
"""What stands in for a byte that is not text, or is left of a character that was cut in half."""

# UTF-32 comes first because its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook, a document or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel or Word file",
    b"%PDF-": "a PDF",
    b"PAR1": "a Parquet file",
    b"\x1f\x8b": "a gzip archive",
    b"\x89PNG": "a picture",
    b"\xff\xd8\xff": "a picture",
    b"{\\rtf": "rich text",
}
_CONTROL = re.compile("[\x00-\x08\x0e-\x19\x1c-\x1f]")
_REMEDY = 'Save it as UTF-8 text (in a spreadsheet, "CSV UTF-8").'


def read_text(path: Path | str) -> str:
    """A file's text, with `\\n` for every line end and no byte-order mark.

    Raises:
        BadInput: The file is missing, too large, not text, or in an encoding that cannot be told.
    """
    text = read_with_damage(Path(path))
    if damage := DAMAGE.search(text):
        line = text.count("\n", 0, damage.start()) + 1
        raise BadInput(f"{path}, line {line}: holds bytes that are not UTF-8. {_REMEDY}")
    return text


def read_with_damage(path: Path) -> str:
    """Like `read_text`, but stray bytes in a UTF-8 file are left in as `DAMAGE`."""
    text = re.sub(r"\r+\n|\r", "\n", _decode(_read_bytes(path), path))
    if _CONTROL.search(text) and len(_CONTROL.findall(text)) > max(2, len(text) / 100):
        raise BadInput(f"{path} is not a text file. {_REMEDY}")
    # Files joined with `cat` keep a mark at each seam, and DOS tools end a file with Ctrl-Z.
    return re.sub("(?m)^\ufeff+", "", text).rstrip("\x1a")


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = b"" if (large := path.stat().st_size > MAX_BYTES) else file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if large or len(data) > MAX_BYTES:
        raise BadInput(f"{path} is over the limit of {MAX_BYTES // 10**6} MB. Split it.")
    return data


def _decode(data: bytes, path: Path) -> str:
    for start, kind in _NOT_TEXT.items():
        if data.startswith(start):
            raise BadInput(f"{path} is {kind}, not plain text. {_REMEDY}")
    marked = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    encoding = marked or _wide_encoding(data) or "utf-8"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding != "utf-8":
            raise BadInput(f"{path} is cut off or is not {encoding} text. {_REMEDY}") from error
        line = data.count(b"\n", 0, error.start) + 1
    text = data.decode("utf-8", "surrogateescape")
    if marked or _is_mostly_utf8(text):
        return text
    legacy = legacy_encoding(data)
    if legacy is None:
        raise BadInput(
            f"{path}, line {line}: not UTF-8, and its encoding cannot be told safely. {_REMEDY}"
        )
    log.warning(
        "%s is not UTF-8, so it was read as %s. If that is wrong: %s", path, legacy, _REMEDY
    )
    return data.decode(legacy)


def _wide_encoding(data: bytes) -> str | None:
    """UTF-16 or UTF-32 without a mark, told by where the zero bytes of ASCII characters fall."""
    head = data[:4096]
    if b"\x00" not in head:
        return None

    def ascii_share(encoding: str) -> float:
        text = head.decode(encoding, "replace")
        return sum(" " <= char <= "~" or char in "\t\r\n" for char in text) / len(text)

    best = max(("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"), key=ascii_share)
    return best if ascii_share(best) >= 0.02 and head.count(0) > len(head) / 100 else None


def _is_mostly_utf8(text: str) -> bool:
    damaged = len(DAMAGE.findall(text))
    return len(re.findall(r"[^\x00-\x7f]", text)) - damaged >= damaged
