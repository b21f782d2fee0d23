"""Cells as Hugging Face's `datasets` and pandas store them, turned into plain values."""

import ast
import hashlib
import math
from contextlib import suppress
from typing import Any

from tooling.tables.downloaded import cache_folder
from tracebuilder.runtime.files import write_atomically


class StoredPicture(str):
    """The path of a file in the cache that holds a cell's bytes."""


def unwrapped(value: Any) -> Any:
    """Return a cell's value, with a path in place of each picture that it holds."""
    if isinstance(value, str) and value.startswith("{'bytes': "):  # A picture in a CSV file.
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = ast.literal_eval(value)
    if isinstance(value, dict) and value.keys() == {"bytes", "path"}:
        value = value["bytes"] or value["path"]
    if isinstance(value, list):
        return [one if isinstance(one, list) else unwrapped(one) for one in value]
    if isinstance(value, float) and math.isnan(value):
        return None
    if not isinstance(value, bytes):
        return value
    with suppress(UnicodeDecodeError):
        if b"\0" not in value:  # Some databases save their text as bytes.
            return value.decode()
    if not (file := cache_folder("pictures") / hashlib.sha256(value).hexdigest()[:32]).exists():
        write_atomically(file, value)
    return StoredPicture(file)
