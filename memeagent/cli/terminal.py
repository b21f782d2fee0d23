"""Writing to the terminal. Results go to stdout, all else to stderr, and all text stays text."""

import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from memeagent.packages import PACKAGES

if TYPE_CHECKING:
    from rich.console import Console

# Control characters could move the cursor or retitle the window. Overrides reorder what is read.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_WIDEST = 100


@cache
def _console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(highlight=False, markup=False, emoji=False, stderr=stderr)


def plain(text: object) -> str:
    """Return the text without the characters that could control a terminal."""
    return _CONTROLS.sub("", str(text))


def say(text: object = "", style: str = "", *, indent: int = 0) -> None:
    """Print a result to stdout. It is wrapped in a terminal, and left in one line for a pipe."""
    from rich.padding import Padding

    if (out := _console()).is_terminal:
        padded = Padding(out.render_str(plain(text), style=style), (0, 0, 0, indent), expand=False)
        out.print(padded, width=min(out.width, _WIDEST))
    else:
        out.print(" " * indent + plain(text), soft_wrap=True)


def note(text: object, style: str = "dim") -> None:
    """Print a remark to stderr."""
    _console(stderr=True).print(plain(text), style=style, soft_wrap=True)


def print_json(value: Any) -> None:
    text = json.dumps(value, ensure_ascii=False)
    print(_CONTROLS.sub(lambda control: f"\\u{ord(control[0]):04x}", text), flush=True)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print a table with every column at full width, since a cut or folded figure misleads."""
    from rich.cells import cell_len, set_cell_size

    lines = [[*map(plain, row)] for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        text = "  ".join(map(set_cell_size, line, widths))
        _console().print(text, style="bold" if line is lines[0] else "", soft_wrap=True)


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
    for package in PACKAGES:
        logging.getLogger(package).setLevel(logging.INFO)
        logging.getLogger(package).addHandler(_notices)


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int | None], None]]:
    """Yield a function that shows each stage's progress.

    A terminal gets a bar for each stage, and a log file gets a line at each tenth.
    """
    from rich import progress

    tasks: dict[str, progress.TaskID] = {}
    logged: dict[str, int] = {}
    bars = progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=_console(stderr=True),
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

    if bars.console.is_terminal:
        with bars:
            yield draw
    else:
        yield write
