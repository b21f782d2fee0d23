"""`memeagent eval`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from memeagent.cli.adapt import Data
from memeagent.cli.options import AGENT, FAILED, AsJson, command

if TYPE_CHECKING:
    from memeagent.settings import Settings


@command(*AGENT, "judge_base_url")
def evaluate(
    settings: "Settings",
    data: Data,
    method: Annotated[
        str,
        typer.Option(metavar="NAME", help="A method of explain, icl, or caption to repeat that."),
    ] = "agent",
    judge_model: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A model or similarity. Repeatable.")
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Other guides, or start, for a paired difference."),
    ] = None,
    demonstrations: Annotated[
        Path | None, typer.Option(metavar="DIR", help="What adapt --method icl wrote.")
    ] = None,
    preset: Annotated[
        Literal["paper"] | None, typer.Option(help="Do not withhold the answer key from the tools.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the first N.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each meme's result as JSONL.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score explanations against references."""
    import asyncio
    from dataclasses import asdict

    from guides.files import write_atomically
    from memeagent import evaluation
    from memeagent.cli import views
    from memeagent.cli.terminal import note, print_json, progress_bars
    from tracebuilder.errors import SetupError
    from tracebuilder.prompting import to_json

    if out and (out.is_dir() or out.resolve() == data.resolve()):
        raise SetupError(f"{out} is a folder or the data itself. Give --out a file of its own.")
    request = evaluation.Request(
        data, method, judge_model or (), against, demonstrations, limit, not preset
    )
    with progress_bars() as progress:
        summary, rows = asyncio.run(evaluation.evaluate(settings, request, progress))
    if as_json:
        print_json(summary)
    else:
        views.print_scores(summary)
    if out:
        write_atomically(out, "".join(to_json(asdict(row)) + "\n" for row in rows))
    if failure := next((failure for row in rows for failure in row.failures), None):
        note(f"Unscored memes count for nothing. The first failure was {failure}", "yellow")
    if summary["unscored"] == summary["n"]:
        raise typer.Exit(FAILED)
