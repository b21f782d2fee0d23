"""Frozen records, and plain errors where one cannot be made."""

from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from tracebuilder.runtime.errors import SetupError
from tracebuilder.runtime.files import read_versioned

Kind = TypeVar("Kind", bound=BaseModel)


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


def faults_in(error: ValidationError) -> str:
    return "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:3])


def checked(kind: type[Kind], **values: Any) -> Kind:
    """Return a record made from a caller's arguments, or raise `SetupError` if they are invalid."""
    try:
        return kind(**values)
    except ValidationError as error:
        raise SetupError(f"{faults_in(error)}.") from None


def read_record(path: Path, kind: type[Kind], newest: int, maker: str) -> Kind:
    """Read a stored record of format `newest` or older. `maker` is the command that writes it."""
    if not path.is_file():
        raise SetupError(f"{path.parent} has no {path.name}. Give the folder that `{maker}` wrote.")
    try:
        return kind.model_validate(read_versioned(path, newest))
    except ValidationError as error:
        remedy = f"Restore it from a copy, or run `{maker}` again."
        raise SetupError(f"{path} is damaged at {faults_in(error)}. {remedy}") from None
