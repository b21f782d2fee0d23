"""Text files and tables, as people and spreadsheets save them."""

from tooling.tables.reader import TABLE_SUFFIXES, read_table
from tooling.tables.rows import Row
from tooling.tables.text import read_text

__all__ = ["TABLE_SUFFIXES", "Row", "read_table", "read_text"]
