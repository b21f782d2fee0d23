"""Reading a line in a script that the built-in recogniser lacks, if Tesseract is installed."""

import os
import shutil
import subprocess
from collections import Counter
from functools import cache
from statistics import fmean

import regex
from PIL import Image

from tooling.languages import script_of
from tooling.vision.pictures import encode

PACKS = {
    "rus": "CYRILLIC",
    "ukr": "CYRILLIC",
    "ara": "ARABIC",
    "fas": "ARABIC",
    "kor": "HANGUL",
    "heb": "HEBREW",
    "ell": "GREEK",
    "hin": "DEVANAGARI",
    "ben": "BENGALI",
    "tha": "THAI",
    "tam": "TAMIL",
    "tel": "TELUGU",
}

_LEAST_CONFIDENCE = 70
_FOREIGN_WORD = regex.compile(r"(?V1)[[\p{L}\p{M}]--\p{Latin}]{3}")


@cache
def installed_packs() -> list[str]:
    listed = _run("--list-langs").split() if shutil.which("tesseract") else []
    return [pack for pack in PACKS if pack in listed]


def read_line(line: Image.Image) -> str:
    """Return a line's text in logical order, or `""` unless it is surely in an installed script."""
    packs = installed_packs()
    text, confidence = _read(line, packs) if packs else ("", 0)
    # Among all the packs, a word here and there goes to the wrong one.
    scripts = Counter(filter(None, map(script_of, text)))
    own = [pack for pack in packs if scripts and PACKS[pack] == scripts.most_common(1)[0][0]]
    if own and own != packs:
        text, confidence = _read(line, own)
    return text if confidence >= _LEAST_CONFIDENCE and _FOREIGN_WORD.search(text) else ""


def _read(line: Image.Image, packs: list[str]) -> tuple[str, float]:
    wanted = ("-c", "tessedit_create_tsv=1", "-c", "tessedit_create_txt=1")
    output = _run(
        "stdin", "stdout", "-l", "+".join(packs), "--psm", "7", *wanted, sent=encode(line)
    )
    rows = [row.split("\t") for row in output.splitlines() if row.strip()]
    confidences = [float(row[10]) for row in rows if row[0] == "5" and len(row) == 12]
    # The table splits Korean at each syllable, so the words come from the plain text.
    text = " ".join(row[0] for row in rows if len(row) == 1)
    return regex.sub(r"\p{Bidi_Control}", "", text).strip(), fmean(confidences or [0])


def _run(*arguments: str, sent: bytes = b"") -> str:
    # Its threads slow a single line down.
    environment = os.environ | {"OMP_THREAD_LIMIT": "1"}
    ran = subprocess.run(
        ["tesseract", *arguments], input=sent, capture_output=True, env=environment
    )
    return ran.stdout.decode()
