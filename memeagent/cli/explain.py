"""`memeagent explain`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memeagent.cli.options import AGENT, RETRIEVAL, AsJson, command

if TYPE_CHECKING:
    from memeagent.settings import Settings

Images = Annotated[
    list[str], typer.Argument(metavar="IMAGE...", help="Files, folders, URLs, or - for stdin.")
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Also write a .jsonl or .csv file. Run again to resume it."),
]


@command(*AGENT, *RETRIEVAL)
def explain(
    settings: "Settings",
    images: Images,
    method: Annotated[
        str, typer.Option(metavar="NAME", help="agent, direct, rag, qrc or background.")
    ] = "agent",
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Explain memes."""
    import asyncio
    from functools import partial

    from memeagent.batches import Batch
    from memeagent.cli import views
    from memeagent.cli.batch import are_several, exit_code, facts_of, stream
    from memeagent.cli.terminal import note
    from memeagent.explaining import advice, explain_picture
    from memeagent.methods.explaining import method_named
    from memeagent.results_file import ResultsFile

    method_named(method)
    several = are_several(images)
    columns = ("image", "method", "explanation", "entities", "unidentified", "sources")

    async def run() -> int:
        async with Batch(settings) as batch:
            counts = await stream(
                batch,
                partial(explain_picture, method=method, on_step=partial(views.print_step, several)),
                images,
                show=partial(views.print_explanation, with_name=several),
                as_json=as_json,
                out=ResultsFile(out, columns, {"method": method}, facts_of(settings))
                if out
                else None,
            )
            if counts["done"] and batch.explainer and (line := advice(batch.explainer)):
                note(line)
        return exit_code(counts)

    raise typer.Exit(asyncio.run(run()))
