"""Excel workbooks and Parquet files, each through its library."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from platformdirs import user_cache_path

from tooling.hub import require
from tooling.tables.grid import Cells, find_header, no_header, rows_below
from tooling.tables.rows import Row, make_row
from tracebuilder.runtime.errors import Error, SetupError
from tracebuilder.runtime.files import MAX_BYTES, write_atomically

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 16


def workbook_rows(path: Path, known: frozenset[str]) -> Iterator[Row]:
    """The rows of the one sheet that has a header. A formula gives the value last saved."""
    import openpyxl

    with _reading(path, "an Excel workbook"), path.open("rb") as file:
        if sum(part.file_size for part in ZipFile(file).infolist()) > MAX_BYTES:
            raise SetupError(f"{path} unpacks to over {MAX_BYTES // 10**6} MB. Split it.")
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
            found = [(s, head) for s in book.worksheets if (head := find_header(_cells(s), known))]
            if not found:
                first = next(_cells(book.worksheets[0]), None)
                raise no_header(path, ",".join(first or []), known)
            most = max(header.known for _, header in found)
            (sheet, header), *others = [one for one in found if one[1].known == most]
            if others:
                names = ", ".join(one.title for one, _ in [(sheet, header), *others])
                raise SetupError(f"{path} holds several tables ({names}). Save each on its own.")
            if len(book.worksheets) > 1:
                log.info("%s: only the sheet %r is read.", path.name, sheet.title)
            yield from rows_below(header, _cells(sheet), path.name)


def _cells(sheet: Any) -> Iterator[Cells]:
    # Some programs state a wrong size, at which reading would stop.
    sheet.reset_dimensions()
    for row in sheet.iter_rows(values_only=True):
        yield ["" if value is None else str(value).strip() for value in row]


def parquet_rows(path: Path, known: frozenset[str]) -> Iterator[Row]:
    """Yield the rows of a Parquet file.

    A picture stored in a cell is written to a file in the cache, and the cell becomes its path.
    """
    require("parquet", f"Reading {path.name}", "pyarrow")
    from pyarrow.parquet import ParquetFile

    with _reading(path, "Parquet"), ParquetFile(path) as file:
        records = (one for batch in file.iter_batches(_ROWS_AT_ONCE) for one in batch.to_pylist())
        for number, record in enumerate(records, 1):
            cells = {name: _plain(value) for name, value in record.items()}
            inside = any(isinstance(cell, Path) for cell in cells.values())
            pairs = [(name, str(c) if isinstance(c, Path) else c) for name, c in cells.items()]
            key = f"{path.stem}-{number}" if inside else None
            yield make_row(f"{path.name}, row {number}", pairs, key)


def _plain(value: Any) -> Any:
    """Return a cell's value, or the path of a cached file if the cell holds a picture's bytes."""
    if isinstance(value, dict) and value.keys() == {"bytes", "path"}:  # Hugging Face's form.
        value = value["bytes"] or value["path"]
    if not isinstance(value, bytes):
        return value
    folder = user_cache_path("memeagent", appauthor=False) / "pictures"
    if not (file := folder / hashlib.sha256(value).hexdigest()[:32]).exists():
        write_atomically(file, value)
    return file


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:  # The readers' errors share no base class.
        raise SetupError(
            f"{path} cannot be read as {kind} ({str(error)[:200]}). "
            'Save it again, or as "CSV UTF-8".'
        ) from error
