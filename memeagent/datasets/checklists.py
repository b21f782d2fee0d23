"""Reading a row's checklist: what a right explanation must do, item by item."""

import re

from memeagent.datasets import fields
from memeagent.datasets.records import Item
from tooling.tables import field_name, parse_cell, parse_object
from tracebuilder.runtime.errors import SetupError

_ONLY_DIMENSION = "items"
_BROKEN_DATA = re.compile(r"""\s*(\{|\[\s*["'\[{])""")
_FORM = 'Give a list of texts, or one for each dimension, as in {"identity": ["Names Kermit."]}.'


def checklist(row: fields.Fields) -> tuple[Item, ...]:
    """Return the items of a list, of a cell with one on each line, or of an object of those."""
    for column in fields.COLUMNS["checklist"]:
        cell = parse_cell(parse_object(row.get(column)))
        if isinstance(cell, str) and _BROKEN_DATA.match(cell):
            raise SetupError(f"{column!r} is not a checklist. {_FORM}")
        dimensions = cell if isinstance(cell, dict) else {_ONLY_DIMENSION: cell}
        try:
            items = [
                Item(dimension=field_name(str(name)) or _ONLY_DIMENSION, text=text)
                for name in dimensions
                for text in fields.statements(dimensions, name)
            ]
        except SetupError:
            raise SetupError(f"{column!r} is not a checklist. {_FORM}") from None
        if items:
            return tuple(items)
    return ()
