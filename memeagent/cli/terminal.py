"""Writing to the terminal. Results go to stdout, all else to stderr, and all text stays text."""

import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

# Control characters could move the cursor or retitle the window. Overrides reorder what is read.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_WIDEST = 100

out = Console(highlight=False, markup=False, emoji=False)
err = Console(highlight=False, markup=False, emoji=False, stderr=True)


def plain(text: object, style: str = "") -> Text:
    return Text(_CONTROLS.sub("", str(text)), style)


def say(text: object = "", style: str = "", *, indent: int = 0) -> None:
    """Wrapped for a person, but left in one line for a pipe."""
    if out.is_terminal:
        padded = Padding(plain(text, style), (0, 0, 0, indent), expand=False)
        out.print(padded, width=min(out.width, _WIDEST))
    else:
        out.print(plain(" " * indent + str(text)), soft_wrap=True)


def note(text: object, style: str = "dim") -> None:
    err.print(plain(text, style), soft_wrap=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, ensure_ascii=False), flush=True)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Columns at their full width, since a figure that is cut or folded misleads."""
    lines = [[plain(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(cell.cell_len for cell in column) for column in zip(*lines, strict=True)]
    for line in lines:
        for cell, width in zip(line, widths, strict=True):
            cell.align("left", width)
        out.print(Text("  ").join(line), style="bold" if line is lines[0] else "", soft_wrap=True)


def print_diff(diff: str) -> None:
    for line in diff.splitlines():
        styles = {"+": "green", "-": "red", "@": "dim"}
        say(line, "bold" if line.startswith(("+++", "---")) else styles.get(line[:1], ""))


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        note(("Warning: " if warning else "") + record.getMessage(), "yellow" if warning else "dim")


_notices = _Notices()


def show_notices() -> None:
    for package in ("memeagent", "guides", "tracebuilder", "tooling"):
        logging.getLogger(package).setLevel(logging.INFO)
        logging.getLogger(package).addHandler(_notices)


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int | None], None]]:
    """A bar for each stage. A log file gets a line at each tenth instead."""
    from rich import progress

    tasks: dict[str, progress.TaskID] = {}
    logged: dict[str, int] = {}
    bars = progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=err,
        redirect_stdout=False,
    )

    def draw(stage: str, done: int, size: int | None) -> None:
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage)
        bars.update(tasks[stage], completed=done, total=size)

    def write(stage: str, done: int, size: int | None) -> None:
        mark = 10 * done // size if size else done // 500
        if mark > logged.get(stage, 0):
            logged[stage] = mark
            note(f"{stage}: {done}" + (f"/{size}" if size else ""))

    if err.is_terminal:
        with bars:
            yield draw
    else:
        yield write
