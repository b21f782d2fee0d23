"""Excel workbooks, and Parquet and Arrow files, each through its library."""

import json
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from tooling.hub import require
from tooling.tables.grid import Cells, find_header, no_header, rows_below
from tooling.tables.rows import Row, make_row
from tooling.tables.stored import StoredPicture, unwrapped
from tracebuilder.runtime.errors import Error, SetupError
from tracebuilder.runtime.files import MAX_BYTES

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 16
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')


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
    """Yield a sheet's rows. A cell that is merged over several rows is repeated in each."""
    from openpyxl.utils import range_boundaries
    from openpyxl.utils.escape import unescape

    # openpyxl lists merged cells only if it keeps an object for every cell of the sheet.
    with sheet._get_source() as source:
        areas: list[Any] = [range_boundaries(a.decode()) for a in _MERGED.findall(source.read())]
    last_row = {(top, left - 1): bottom for left, top, _, bottom in areas}
    above: dict[int, tuple[int, str]] = {}
    # Some programs state a wrong size, at which reading would stop.
    sheet.reset_dimensions()
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = ["" if value is None else unescape(str(value)).strip() for value in row]
        for column, (bottom, text) in above.items():
            if number <= bottom and any(cells):
                cells += [""] * (column + 1 - len(cells))
                cells[column] = text
        for column, text in enumerate(cells):
            if bottom := last_row.get((number, column), 0):
                above[column] = bottom, text
        yield cells


def parquet_rows(path: Path, known: frozenset[str]) -> Iterator[Row]:
    require("parquet", f"Reading {path.name}", "pyarrow")
    from pyarrow.parquet import ParquetFile

    with _reading(path, "Parquet"), ParquetFile(path) as file:
        yield from _batch_rows(path, file.schema_arrow, file.iter_batches(_ROWS_AT_ONCE))


def arrow_rows(path: Path, known: frozenset[str]) -> Iterator[Row]:
    """Yield the rows of an Arrow stream, as Hugging Face's `save_to_disk` writes it."""
    require("parquet", f"Reading {path.name}", "pyarrow")
    from pyarrow.ipc import open_stream

    with _reading(path, "Arrow"), path.open("rb") as file, open_stream(file) as batches:
        yield from _batch_rows(path, batches.schema, batches)


def _batch_rows(path: Path, schema: Any, batches: Iterable[Any]) -> Iterator[Row]:
    import pyarrow

    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})

    def values(column: Any) -> list[Any]:
        # Python's own times cannot hold the nanoseconds that pandas saves.
        is_time = pyarrow.types.is_temporal(column.type)
        return list((column.cast("string") if is_time else column).to_pylist())

    records = (one for batch in batches for one in zip(*map(values, batch.columns), strict=True))
    for number, record in enumerate(records, 1):
        cells = [
            (name, unwrapped(_named_classes(value, features.get(name))))
            for name, value in zip(schema.names, record, strict=True)
        ]
        listed = (one for _, cell in cells for one in (cell if isinstance(cell, list) else [cell]))
        inside = any(isinstance(one, StoredPicture) for one in listed)
        key = f"{path.stem}-{number}" if inside else None
        yield make_row(f"{path.name}, row {number}", cells, key)


def _named_classes(value: Any, feature: Any) -> Any:
    """Return a cell with each class number replaced by the name that the file gives it."""
    if isinstance(value, list) and feature:
        inner = feature[0] if isinstance(feature, list) else feature.get("feature")
        return [_named_classes(item, inner) for item in value]
    if isinstance(value, int) and isinstance(feature, dict) and "names" in feature:
        return dict(enumerate(feature["names"])).get(value)  # -1 marks a row without a label.
    return value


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
