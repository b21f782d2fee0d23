"""The local library: pictures and notes in one SQLite file, searched by words or by picture."""

from tooling.library.adding import AddReport, add_sources, check_sources
from tooling.library.entries import Entry
from tooling.library.library import Library

__all__ = ["AddReport", "Entry", "Library", "add_sources", "check_sources"]
