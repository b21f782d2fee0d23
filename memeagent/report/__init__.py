"""A learning run, written up as one self-contained HTML page."""

from memeagent.report.writing import write_report

__all__ = ["write_report"]
