"""`memeagent report`."""

from pathlib import Path
from typing import Annotated

import typer

from memeagent.cli.options import command


@command()
def report(
    run: Annotated[
        Path,
        typer.Argument(help="A run folder, the guides folder beside it, or eval's --out file."),
    ],
    against: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Another --out file of eval, to compare.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="By default in the run folder, or beside the file."),
    ] = None,
) -> None:
    """Write a run or an evaluation up as one self-contained HTML page."""
    from memeagent.report import scores, write_report

    run, against, out = run.expanduser(), against and against.expanduser(), out and out.expanduser()
    if against or (run.suffix.lower() == ".jsonl" and not run.is_dir()):
        print(scores.report_files(run, against, out))
    else:
        print(write_report(run, out))
