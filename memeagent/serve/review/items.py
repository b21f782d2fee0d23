"""The rows of a results file, as the items of a review."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from guides.run.folder import digest
from memeagent.batch.results import FORMAT, cell
from tooling.tables import Row, read_table
from tracebuilder.runtime.files import read_versioned
from tracebuilder.runtime.prompts import scrubbed

OPEN = "open"
"""The version of an item that has no decision."""

_COLUMNS = (
    *("image", "sha256", "context", "text", "notice", "method", "kind", "error"),
    *("task", "status", "label", "score", "reason", "rule", "explanation", "sources"),
)
_OWN_FIELDS = ("id", "decision", "version")


class Item(BaseModel, coerce_numbers_to_str=True):
    """What a review knows of any result."""

    id: str = ""
    image: str
    sha256: str = ""
    """The checksum of the picture that the model saw, if it is known."""
    status: str
    """`failed` if the command got no result for the picture."""
    notice: str = ""
    """How much of a video or an animation the model saw."""
    context: str = ""
    text: str = ""
    """The words in the picture, as the input gave them."""
    decision: Any = None
    version: str = OPEN
    """A text that changes with the decision."""

    @property
    def name(self) -> str:
        return name_of_meme(self.image, self.context)


def name_of_meme(image: str, context: str) -> str:
    """Return a digest of a picture's name and its post. It ignores spacing, as a CSV cell does."""
    return digest([image, context.split()])


def result_rows(results: Path) -> Iterator[Row]:
    """Yield the rows of a results file without their empty cells. A failure has that `status`."""
    for row in read_table(results, known=_COLUMNS):
        given = {
            name: value if results.suffix.lower() == ".jsonl" else _unescaped(value)
            for name, value in scrubbed(row.fields).items()
            if value not in ("", None) and name not in _OWN_FIELDS
        }
        if given.get("kind"):
            given |= {"status": "failed", "reason": given.get("error", "")}
        yield replace(row, fields=given)


def _unescaped(value: Any) -> Any:
    """Return a cell without the apostrophe that kept a spreadsheet from running it as a formula."""
    is_escaped = isinstance(value, str) and value[0] == "'" and cell(value[1:]) == cell(value)
    return value[1:] if is_escaped else value


def recorded_flag(results: Path, flag: str) -> str:
    """Return the value of a flag that the results were begun with, or "" if it is not known."""
    record = results.with_name(f".{results.name}.json")
    return str(read_versioned(record, FORMAT).get(flag, "")) if record.exists() else ""
